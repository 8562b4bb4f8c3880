"""The sluice command and gateways, while Kafka's topics change under them or lose their jobs."""

import json
import re
import signal
from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from support.batch_files import Files, numbered
from support.client import Client
from support.command import Sluice
from support.jobs import forced, sampled
from support.operations import add_partitions, delete_records, delete_topic, recreate_topic
from support.stack import MODEL_NAME
from support.stand_in import StandIn
from support.waiting import wait_until
from support.web import events, read_answer, request_bytes, start_gateway, streamed_tokens

DEBUG = ("--log-level", "debug")
SHORT = ("--max-tokens", "1", "--temperature", "0")
FAULTY = "tests/chaos/faulty-sluice"


@pytest.fixture
def stand_in(stack):
    stack.client.create_topic("requests", 1, {"message.timestamp.type": "LogAppendTime"})
    return StandIn(stack.client, stack.kafka.address)


def batch_jobs(stand_in, count):
    def published():
        jobs = [job for job in stand_in.published() if job["id"].startswith("batch")]
        return jobs if len(jobs) >= count else None

    return stand_in.wait_until(published, f"{count} jobs of the batch")


def texts(files):
    return [row["text"] for _, row in sorted(files.by_line.items())]


def test_a_mistyped_namespace_leaves_no_topic(build, stack, stand_in, tmp_path):
    typo = "x" + stack.namespace
    with Sluice(build, tmp_path, stack.kafka.address, typo) as sluice:
        batch = Files(tmp_path).holding(numbered(1)).command()
        waiting = [sluice.start(*words) for words in (["send", "Hi"], ["tail"], ["bench"], batch)]
        refused = [sluice.start(*words) for words in (["cancel", "a"], ["models", "alias", "a", "b"])]
        listed = sluice.run("models", "--json", "--redis", stack.redis.address)
        for command in waiting:
            command.wait_for_err("waiting for a worker")
            command.process.send_signal(signal.SIGINT)
        for command in waiting + refused:
            assert command.finish().status == 1
            assert f"did you mean --namespace {stack.namespace}?" in command.err
    assert (listed.status, json.loads(listed.out)["models"]) == (0, {})
    assert not [name for name in stack.client.admin.list_topics().topics if name.startswith(typo)]


def test_answers_are_found_on_partitions_that_were_added(sluice, stack, stand_in, tmp_path):
    """Workers may count the partitions before or after the tools do."""
    client = stack.client
    for name in ("tokens", "tokens.own", "tokens.batch"):
        client.create_topic(name, 1)
    files = Files(tmp_path).holding(numbered(3))
    first_run = sluice.start(*files.command("--window", "2"))
    readers = [
        sluice.start("send", "--id", "a-1", "one"),
        sluice.start("send", "--id", "b-2", "--reply-topic", client.topic("tokens.own"), "two"),
        sluice.start("tail", "a-1"),
    ]
    tail = sluice.start("tail")
    tail.wait_for_err("following")
    jobs = {job["id"]: job for job in stand_in.jobs(4)}
    first_run.process.kill()
    progress = files.output.with_suffix(".jsonl.progress")
    released = ("version", "input", "options", "name", "since_ms", "cancelling")
    first_run.finish()
    saved = json.loads(progress.read_text())
    progress.write_text(json.dumps({name: saved[name] for name in released}))

    for name in ("tokens", "tokens.own", "tokens.batch"):
        add_partitions(client, name, 40)
    stand_in.answer([jobs["a-1"] | {"reply_topic": client.topic("tokens"), "reply_partition": 39}])
    stand_in.answer([jobs["b-2"] | {"reply_partition": 38}])
    second_run = sluice.start(*files.command())
    stand_in.answer(batch_jobs(stand_in, 3))
    assert [(each.finish().status, each.out) for each in readers] == [(0, "one"), (0, "two"), (0, "one")]
    tail.wait_for_out("one")
    assert sluice.run("tail", "a-1").out == "one"
    assert (second_run.finish().status, texts(files)) == (0, ["p1", "p2", "p3"])
    assert len(stand_in.jobs()) == 5


def test_the_tools_go_on_when_their_topics_are_made_again(build, sluice, stack, tmp_path):
    client = stack.client
    worker = stack.start_worker(partitions=1, crawl_after=22)
    gateway = start_gateway(build, stack, tmp_path)
    tail = sluice.start("tail")
    tail.wait_for_err("following")
    assert sluice.run("send", "--max-tokens", "20", "Hi").status == 0
    add_partitions(client, "tokens.gateways", 40)
    assert gateway.post("/generate", forced(504, 1))[0] == 200
    files = Files(tmp_path).holding([forced(504, 1 + line % 3) for line in range(30)])
    batch = sluice.start(*files.command("--window", "2", "--ordered"))
    files.wait_for_rows(1)
    assert worker.stop() == 0

    delete_topic(client, "tokens.batch")  # which the batch makes again
    for name in ("requests", "tokens.gateways"):
        recreate_topic(client, name, 1)
    stack.launch_worker()
    assert batch.finish().status == 0, batch.err
    assert texts(files) == ["The" * (1 + line % 3) for line in range(30)]
    wait_until(lambda: gateway.get("/ready")[0] == 200, "the gateway")
    assert gateway.post("/generate", forced(504, 1)) == (200, {"text": "The"})
    recreate_topic(client, "tokens", 4)
    assert sluice.run("send", "--id", "later", *SHORT, "Hi").status == 0
    tail.wait_for_out("[later")


def test_batch_makes_the_requests_topic_again_if_nobody_does(sluice, stack, stand_in, tmp_path):
    files = Files(tmp_path).holding(numbered(2))
    command = sluice.start(*files.command("--window", "1"))
    jobs = batch_jobs(stand_in, 1)
    delete_topic(stack.client, "requests")
    wait_until(lambda: "requests" not in stack.client.topics(), "the topic to go")
    stand_in.answer(jobs)
    wait_until(lambda: "requests" in stack.client.topics(), "the topic")
    with closing(Client(stack.kafka.address, stack.namespace, lambda: None)) as client:
        later = StandIn(client, stack.kafka.address)
        later.answer(later.jobs(1))
    assert (command.finish().status, texts(files)) == (0, ["p1", "p2"]), command.err


def test_batch_publishes_again_just_what_retention_took_from_the_requests(sluice, stack, stand_in, tmp_path):
    files = Files(tmp_path).holding(numbered(4))
    command = sluice.start(*files.command("--ordered"))
    jobs = batch_jobs(stand_in, 4)
    delete_records(stack.client, stack.client.topic("requests"), 0, before=2)
    again = batch_jobs(stand_in, 6)[4:]
    stand_in.answer(again + jobs[2:3])
    stand_in.answer(jobs[3:], seq=1)  # its first record has gone
    again += batch_jobs(stand_in, 7)[6:]
    stand_in.answer(again[2:])
    assert (command.finish().status, texts(files)) == (0, ["p1", "p2", "p3", "p4"]), command.err
    assert [job["prompt"] for job in again] == ["p1", "p2", "p4"]


def test_jobs_are_waited_for_while_a_work_topic_may_hold_them(build, sluice, stack, stand_in, tmp_path):
    """The test plays intake. The batch's clock is an hour ahead."""
    client = stack.client
    work, dead = (f"{kind}-{'0' * 16}" for kind in ("batch.m", "work.dead"))
    for name in (work, dead, "models"):
        client.create_topic(name)
    client.produce(dead, ["a job that no worker will take"], timestamp=1_500_000_000_000)
    client.produce("models", [json.dumps({"v": 1, "model": "m"})], key="model:m")
    gateway = start_gateway(build, stack, tmp_path, log_level="debug")
    files = Files(tmp_path).holding(numbered(2))
    ahead = {"program": FAULTY, "variables": {"CLOCK_SKEW_S": "3600"}}
    first_run = sluice.start(*files.command(), **ahead)
    send = sluice.start("send", *DEBUG, "Hi")
    with gateway.connect(request_bytes("/generate", forced(504, model="m"))) as request:
        stand_in.wait_until(lambda: len(stand_in.published()) == 4, "the jobs")
        first_run.process.send_signal(signal.SIGINT)
        first_run.finish()
        client.produce(work, ["a job"] * 4)
        delete_records(client, client.topic("requests"), 0)
        batch = sluice.start(*files.command(*DEBUG), **ahead)

        def polls():
            return [log.count("still queued") for log in (batch.err, send.err, gateway.program.log)]

        stand_in.wait_until(lambda: min(polls()) > 0, "a sweep of the queues")
        group = client.topic(work.replace("batch", "work"))
        reset = ConsumerGroupTopicPartitions(group, [TopicPartition(client.topic(work), 0, 4)])
        client.admin.alter_consumer_group_offsets([reset])[group].result()
        before = polls()
        stand_in.wait_until(
            lambda: all(now > then + 1 for now, then in zip(polls(), before, strict=True)), "more polls"
        )
        assert (len(stand_in.published()), send.process.poll(), gateway.gauge("sluice_http_jobs")) == (
            4,
            None,
            1,
        )

        delete_topic(client, work)
        answer = read_answer(request)
        assert (answer.status, b"Kafka has lost the job" in answer.read()) == (500, True)
    assert (send.finish().status, "Kafka has lost the job" in send.err) == (1, True)
    stand_in.answer(batch_jobs(stand_in, 4)[2:])
    assert (batch.finish().status, texts(files)) == (0, ["p1", "p2"]), batch.err


def test_the_tools_go_on_with_a_new_producer_and_a_wrong_clock(build, shared_stack, tmp_path):
    troubled = {"program": FAULTY, "variables": {"FAIL_PRODUCER": "1", "CLOCK_SKEW_S": "3600"}}
    files = Files(tmp_path).holding([forced(504, 2)] * 5)
    sizes = ["--requests", "3", "--prompt-tokens", "4", "--output-tokens", "4"]
    with Sluice(build, tmp_path, shared_stack.kafka.address, shared_stack.namespace) as sluice:
        commands = [["send", *SHORT, "--timeout", "600", "Hi"], files.command(), ["bench", *sizes]]
        for command in [sluice.start(*words, **troubled) for words in commands]:
            assert command.finish().status == 0, command.err
        listed = sluice.start("models", "--json", "--redis", shared_stack.redis.address, **troubled).finish()
    assert json.loads(listed.out)["models"][MODEL_NAME]["state"] == "served"
    assert texts(files) == ["TheThe"] * 5

    gateway = start_gateway(build, shared_stack, tmp_path, **troubled)
    assert gateway.get("/ready")[0] == 200
    with gateway.begin(sampled(12, timeout=600)) as connection:
        chunks = list(events(read_answer(connection)))
    assert gateway.program.stop() == 0
    assert re.search("producer has failed", gateway.program.log)
    shared_stack.client.messages("tokens.gateways")
    streams = [
        each for each in shared_stack.client.streams.values() if each.records[0]["id"] == chunks[0]["id"]
    ]
    assert streamed_tokens(chunks) in [each.token_ids for each in streams]
