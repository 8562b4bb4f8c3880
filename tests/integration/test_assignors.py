"""The ways of sharing partitions that a user may ask librdkafka for."""

import pytest

from chaos.checker import answer_of, ran_again
from support.command import Sluice
from support.jobs import sampled
from support.librdkafka import librdkafka_version
from support.stack import SHORT_SESSION

COOPERATIVE = ("-X", "partition.assignment.strategy=cooperative-sticky")


def test_what_would_not_work_is_refused_before_kafka_is_asked(build, kafka, tmp_path):
    with Sluice(build, tmp_path, kafka.address, "unused") as sluice:
        refused = sluice.run("cancel", "a", "-X", "group.protocol=consumer")
        assert (refused.status, "only the classic protocol" in refused.err) == (1, True)
        if librdkafka_version(build) < (2, 10):
            refused = sluice.run("cancel", "a", *COOPERATIVE)
            assert (refused.status, "needs librdkafka 2.10" in refused.err) == (1, True)


def test_a_cooperative_join_moves_only_some_streams_and_changes_no_answer(build, stack):
    if librdkafka_version(build) < (2, 10):
        pytest.skip("make test-librdkafka runs this, with librdkafka 2.10 or later")
    client = stack.client
    jobs = [sampled(200, seed=seed) for seed in range(4)]
    options = {"router": "round-robin", "threads": 1}
    first = stack.start_worker(*COOPERATIVE, *SHORT_SESSION, **options)
    origins = client.publish_all(jobs, partition=0)
    streams = [client.wait_for_tokens(origin) for origin in origins]
    second = stack.start_worker(*COOPERATIVE, *SHORT_SESSION, **options)
    client.wait_until(lambda: any(stream.resumed for stream in streams), "a stream to move")
    for origin, stream in zip(origins, streams, strict=True):
        client.wait_for_tokens(origin, len(stream.token_ids) + 5)
    assert not all(stream.resumed for stream in streams)
    first.kill()
    answers = list(map(answer_of, client.answers(origins)))
    assert answers == list(map(answer_of, client.run_all(jobs)))
    assert not any(map(ran_again, streams))
    assert second.stop() == 0
