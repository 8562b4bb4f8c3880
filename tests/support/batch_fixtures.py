"""The sluice command with the shared worker, or with a stand-in, for the tests of sluice batch."""

import pytest

from support.command import Sluice
from support.stand_in import StandIn


@pytest.fixture
def served(build, shared_stack, tmp_path):
    with Sluice(build, tmp_path, shared_stack.kafka.address, shared_stack.namespace) as sluice:
        yield sluice


@pytest.fixture
def unserved(sluice):
    return sluice


@pytest.fixture
def stand_in(stack):
    stack.client.create_topic("requests", 2)
    return StandIn(stack.client, stack.kafka.address)
