"""One broker and one Redis for the session, and a namespace for each test."""

import shutil
from pathlib import Path

import pytest
from redis import Redis
from tokenizers import Tokenizer

from support.command import Sluice
from support.outside import go_offline
from support.services import Service
from support.stack import ALLOW_SHORT_SESSIONS, Stack
from support.toy import CONTEXT, TEMPLATE, in_turn, toy_tokenizer_of, write_toy
from support.web import worker_and_gateway


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Shared: a test that stops a broker starts a Service of its own."""
    with Service("kafka", tmp_path_factory.mktemp("kafka"), ALLOW_SHORT_SESSIONS) as service:
        yield service


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Service("redis", tmp_path_factory.mktemp("redis")) as service:
        yield service


@pytest.fixture(scope="session")
def redis_client(redis):
    with Redis.from_url(redis.address, decode_responses=True) as client:
        yield client


@pytest.fixture
def stack(build, model_dir, kafka, redis, tmp_path):
    """A namespace with no worker yet. A test that fails shows its workers' logs."""
    with Stack(build, model_dir, kafka, redis, tmp_path) as stack:
        yield stack
    for worker in stack.workers:
        print(f"--- {worker.log_path}\n{worker.log}")


@pytest.fixture(scope="session")
def shared_stack(build, model_dir, kafka, redis, tmp_path_factory):
    """A namespace with one worker at its default settings, for the tests that only send it jobs."""
    with Stack(build, model_dir, kafka, redis, tmp_path_factory.mktemp("shared")) as stack:
        worker = stack.start_worker()
        yield stack
        stack.client.messages("tokens")
        assert [record for stream in stack.client.streams.values() for record in stream.stale] == []
        assert worker.stop() == 0, worker.log


@pytest.fixture(scope="session")
def client(shared_stack):
    return shared_stack.client


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """For a test that uses LiteLLM, LangChain or the like. Import those inside it: they take seconds."""
    refused = go_offline(monkeypatch, tmp_path)
    yield
    assert refused == []


@pytest.fixture
def altered_checkpoint(model_dir, tmp_path):
    """Makes a checkpoint with other bytes in one file, or None for no such file."""

    def alter(name, content):
        folder = tmp_path / "checkpoint"
        shutil.copytree(model_dir, folder, copy_function=lambda source, link: Path(link).symlink_to(source))
        (folder / name).unlink()
        if content is not None:
            (folder / name).write_bytes(content)
        return folder

    return alter


@pytest.fixture(scope="session")
def tokenizer(model_dir):
    return Tokenizer.from_file(str(model_dir / "tokenizer.json"))


@pytest.fixture(scope="session")
def toy_tokenizer(model_dir):
    return toy_tokenizer_of(model_dir)


@pytest.fixture(scope="session")
def toy(model_dir, toy_tokenizer, tmp_path_factory):
    return write_toy(model_dir, toy_tokenizer, tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def thinks(toy_tokenizer):
    """Fields under which the toy reasons "dog" and no more."""
    return {"force_think": True} | in_turn(toy_tokenizer, "dog", "</think>")


@pytest.fixture(scope="session")
def toy_fleet(build, toy, kafka, tmp_path_factory):
    """A stack whose `worker` and `gateway` are the sites of a toy with tools and a short context."""
    folder = tmp_path_factory.mktemp("toy-fleet")
    options = {"threads": 1, "chat_template": TEMPLATE, "max_model_len": CONTEXT}
    with worker_and_gateway(build, toy, kafka, folder, **options) as stack:
        yield stack


@pytest.fixture(params=["worker", "gateway"])
def toy_site(toy_fleet, request):
    return getattr(toy_fleet, request.param)


@pytest.fixture
def sluice(build, stack, tmp_path):
    with Sluice(build, tmp_path, stack.kafka.address, stack.namespace) as command:
        yield command
