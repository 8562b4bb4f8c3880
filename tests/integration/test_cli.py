"""The sluice command against a real broker. Where a test needs an exact stream, it writes the records."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from support.client import CONNECTION, CONSUMER
from support.command import Sluice
from support.schemas import validated
from support.waiting import PATIENCE_S


class StandIn:
    """Takes a worker's place. It reads by itself, since the usual client would refuse its broken streams."""

    def __init__(self, stack):
        self.client = stack.client
        for topic, partitions in {"requests": 1, "tokens": 4, "control": 1}.items():
            self.client.create_topic(topic, partitions)
        connection = CONNECTION | {"bootstrap.servers": stack.kafka.address}
        self.producer = Producer(connection | {"partitioner": "murmur2", "linger.ms": 100})
        self.consumer = Consumer(connection | CONSUMER)
        self._read_topic = None

    def read(self, topic):
        """The next record of `requests` or `control`, and its origin."""
        if topic != self._read_topic:
            self.consumer.assign([TopicPartition(self.client.topic(topic), 0, 0)])
            self._read_topic = topic
        message = self.consumer.poll(PATIENCE_S)
        schema = {"requests": "job", "control": "control"}[topic]
        return validated(schema, json.loads(message.value())), f"0:{message.offset()}"

    def take(self):
        """The next job, and the fields that name its stream."""
        job, origin = self.read("requests")
        return job, {"id": job["id"], "origin": origin}

    def write(self, name, *records, topic="tokens", **options):
        """A record is its fields, less `name` and the defaults; or any bytes, or None."""
        for record in records:
            value = json.dumps(whole(name, record)) if isinstance(record, dict) else record
            self.producer.produce(self.client.topic(topic), value, key=name["id"], **options)
        assert self.producer.flush(PATIENCE_S) == 0

    def cancellation(self):
        return self.read("control")[0]


def whole(name, record):
    return name | {"attempt": 0, "token_ids": [], "text": ""} | record


def piece(seq, text, **fields):
    return {"seq": seq, "index": 0, "text": text} | fields


def last(seq, text="", **fields):
    return piece(seq, text, **{"finish_reason": "stop", "done": True} | fields)


def resumed(attempt):
    return {"attempt": attempt, "resumed": True}


@pytest.fixture
def worker(stack):
    stand_in = StandIn(stack)
    yield stand_in
    stand_in.consumer.close()


def exchange(sluice, worker, records, *arguments, **options):
    """Sends a job, answers it with `records`, and returns the job and the ended command."""
    send = sluice.start("send", *arguments, **options)
    job, name = worker.take()
    worker.write(name, *records)
    return job, send.finish()


# send


def test_flags_become_the_fields_of_one_chat_job(sluice, worker):
    flags = "--id a --temperature 0 --seed 9223372036854775807 --top-k -1 -n 2 --no-stream --ignore_eos"
    lists = "--stop x,y --stop z --stop-token-ids 2,17 --stop-token-ids 5"
    arguments = [*flags.split(), *lists.split(), "--system", "", "--metadata", '{"k": [1]}', "Hi\r\n"]
    job, send = exchange(sluice, worker, [last(0, "Hello")], *arguments)
    assert (send.status, send.out, send.remarks) == (0, "Hello", "")
    assert job == {
        "id": "a",
        "messages": [{"role": "user", "content": "Hi\r\n"}],
        "system": "",
        "temperature": 0,
        "seed": 2**63 - 1,
        "top_k": -1,
        "n": 2,
        "stream": False,
        "ignore_eos": True,
        "stop": ["x,y", "z"],
        "stop_token_ids": [2, 17, 5],
        "metadata": {"k": [1]},
    }


@pytest.mark.parametrize("typed", ["één\n\ntwo", "één\n\ntwo\n", "\ufefféén\r\n\r\ntwo\r\n"])
def test_standard_input_gives_one_prompt_however_it_was_saved(sluice, worker, typed):
    job, send = exchange(sluice, worker, [last(0)], "--raw", stdin=typed.encode())
    assert (send.status, job["prompt"], job.get("messages")) == (0, "één\n\ntwo", None)


def test_the_start_offset_is_fixed_before_the_job_is_published(sluice, worker):
    """The producer lingers, so that the answer can be there even before the job is."""
    name = {"id": "a", "origin": "0:0"}
    worker.write(name, last(0, "from before the start"))
    send = sluice.start("send", "--id", "a", "-X", "linger.ms=4000", "Hi")
    send.wait_for_err("to acknowledge")
    worker.write(name, last(0, "at once"))
    assert (send.finish().status, send.out) == (0, "at once")


def test_only_its_own_fresh_records_count(sluice, worker):
    send = sluice.start("send", "--json", "Hi")
    _, name = worker.take()
    counted = [resumed(1), piece(0, "a", attempt=1), resumed(4), piece(1, "", attempt=4), last(2, attempt=4)]
    worker.write(name | {"origin": "9:9"}, last(0, "another job with this id"))
    worker.write(name, None, b"", b"\xff{", b"[]", b"{}", {"text": 7}, piece(0, "x", index=-1))
    worker.write(name, {"text": "x"}, piece("0", "x"), piece(-2, "x"), piece(0, "x", index="0"))
    worker.write(name, piece(0, "x", done=1))
    worker.write(name, *counted[:2], counted[1], counted[2], last(1, "stale", attempt=1))
    worker.write(name, *counted[3:], last(3, "late", attempt=4))
    assert (send.finish().status, send.remarks) == (0, "")
    assert send.records == [whole(name, record) for record in counted]


@pytest.mark.parametrize(
    "records, out, complaint",
    [
        ([piece(0, "a"), last(2, "c")], "ac", "a gap"),
        ([last(1, "b")], "b", "seq 1 came where 0 was due"),
        ([piece(0, "a"), piece(0, "a"), last(0, "b")], "ab", "seq 0 came where 1 was due"),
        ([piece(0, "a"), last(1, finish_reason="cancelled")], "a", "was cancelled"),
        (
            [last(0, finish_reason="error", error={"code": "internal_error", "message": "no\x1b"})],
            "",
            "error: internal_error: no\\x1b\n",
        ),
    ],
)
def test_an_answer_that_is_not_whole_is_a_failure(sluice, worker, records, out, complaint):
    _, send = exchange(sluice, worker, records, "Hi")
    assert (send.status, send.out) == (1, out)
    assert complaint in send.err


def test_choices_are_shown_one_after_another(sluice, worker):
    records = [
        piece(0, "c", index=2, finish_reason="stop"),
        piece(1, "a"),
        piece(2, "b", index=1),
        piece(3, "A", finish_reason="length"),
        last(4, "B", index=1, warnings=["unknown field"]),
    ]
    _, send = exchange(sluice, worker, records, "-n", "3", "Hi")
    assert (send.status, send.remarks) == (0, "sluice: warning: unknown field\n")
    assert send.out == "aA\n--- choice 1 ---\nbB\n--- choice 2 ---\nc"


def test_an_answer_that_is_not_exact_says_so(sluice, worker):
    _, send = exchange(sluice, worker, [last(0, "a", exact=False)], "Hi")
    assert (send.status, send.out, "the answer is not exact" in send.err) == (0, "a", True)


def test_controls_are_exact_in_a_pipe_and_escaped_on_a_terminal(sluice, worker):
    text = "\x1b]0;title\x07\x9b\r\0\t水\n."
    assert exchange(sluice, worker, [last(0, text)], "Hi")[1].out == text
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        exchange(sluice, worker, [last(0, text)], "Hi", stdout=terminal)
        os.close(terminal)
        received = b""
        while not received.endswith(b".\r\n"):
            received += shown.read(100)
    assert received.decode() == "\\x1b]0;title\\x07\\x9b\\x0d\\x00\t水\r\n.\r\n"


def test_with_no_worker_it_says_why_it_waits_and_can_be_interrupted(sluice, stack):
    send = sluice.start("send", "--id", "a", "Hi")
    send.wait_for_err("has no topics")
    stack.client.create_topic("models")
    send.wait_for_err("waiting for a worker to answer")
    send.process.send_signal(signal.SIGINT)
    assert (send.finish().status, send.out) == (1, "")
    [request] = stack.client.messages("requests")
    [control] = stack.client.messages("control")
    assert json.loads(control.value()) == {"cancel": "a", "origin": f"{request.partition()}:0"}


def test_with_no_worker_a_timeout_still_ends_it(sluice, worker):
    elsewhere = ["--namespace", "x" + worker.client.namespace]
    for send in [sluice.start("send", *more, "--timeout", "0.01", "Hi") for more in ([], elsewhere)]:
        assert send.finish().status == 1
        assert "deadline_exceeded" in send.err


def test_a_closed_pipe_cancels_the_job(sluice, worker):
    send = sluice.start("send", "Hi", stdout=subprocess.PIPE)
    _, name = worker.take()
    worker.write(name, piece(0, "a"))
    assert send.process.stdout.read(1) == b"a"
    send.process.stdout.close()
    assert send.finish().status == 1
    assert worker.cancellation() == {"cancel": name["id"], "origin": name["origin"]}


def test_a_full_disk_is_a_failure(sluice, worker):
    with open("/dev/full", "wb") as full:
        _, send = exchange(sluice, worker, [last(0, "a")], "Hi", stdout=full)
    assert send.status == 1
    assert "No space left" in send.err


def test_a_reply_topic_that_appears_after_the_job_is_read(sluice, stack, worker):
    send = sluice.start("send", "--reply-topic", stack.client.topic("late"), "--reply-partition", "1", "Hi")
    _, name = worker.take()
    stack.client.create_topic("late", 2)
    worker.write(name, last(0, "found"), topic="late", partition=1)
    assert (send.finish().status, send.out) == (0, "found")


def test_an_unreachable_broker_is_named(build, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with Sluice(build, tmp_path, address, "llm") as sluice:
            for command in [sluice.start(name, "a") for name in ("send", "tail", "cancel")]:
                assert (command.finish().status, command.out) == (1, "")
                assert f"error: cannot reach Kafka at {address}" in command.err


# tail


def test_tail_follows_the_latest_job_of_an_id_from_its_start(sluice, worker):
    old, new = {"id": "a", "origin": "1:0"}, {"id": "a", "origin": "0:5"}
    worker.write(old, piece(0, "old"))
    worker.write(new, resumed(2), piece(0, "stale"), piece(0, "one", attempt=2))
    worker.write(old, last(1, "er"))
    tail = sluice.start("tail", "a")
    tail.wait_for_out("one")
    worker.write(new, last(1, " two", attempt=2))
    assert (tail.finish().status, tail.out) == (0, "one two")
    assert "several jobs have this id" in tail.err

    chosen = sluice.run("tail", "a", "--origin", "1:0", "--json")
    assert (chosen.status, chosen.records) == (0, [whole(old, piece(0, "old")), whole(old, last(1, "er"))])


def test_tail_waits_for_a_job_that_has_not_begun(sluice, worker):
    tail = sluice.start("tail", "a")
    tail.wait_for_err("waiting for a worker")
    worker.write({"id": "a", "origin": "0:0"}, last(0, "late"))
    assert (tail.finish().status, tail.out) == (0, "late")


def test_tail_labels_every_stream_from_now_on(sluice, worker):
    first, second = {"id": "a", "origin": "0:0"}, {"id": "b\n", "origin": "0:1"}
    worker.write(first, piece(0, "before"))
    tail = sluice.start("tail")
    tail.wait_for_err("following")
    worker.write(first, piece(1, "one"), b"foreign", partition=0)
    worker.write(second, piece(0, "un"), partition=0)
    worker.write(first, piece(2, "\ntwo"), partition=0)
    worker.write(second, resumed(1), piece(1, "stale"), last(2, "deux", attempt=1), partition=0)
    tail.wait_for_out("<stop>")
    worker.write(first, last(3, error={"code": "c", "message": "m"}), last(4, "late"), partition=0)
    worker.write({"id": "c", "origin": "0:2"}, last(0, "end"), partition=0)
    tail.wait_for_out("end <stop>")

    texts = defaultdict(str)
    for line in tail.out.splitlines():
        label, text = line.split("] ", 1)
        texts[label] += text
    assert texts == {
        "[a 0:0": "onetwo <c: m>",
        "[b\\x0a 0:1": "un<resumed, attempt 1>deux <stop>",
        "[c 0:2": "end <stop>",
    }
    assert tail.err.count("warning") == 1
    assert "a gap in the stream of job b" in tail.err


def test_tail_reads_all_partitions_and_ends_with_its_pipe(sluice, worker):
    tail = sluice.start("tail", "--json", stdout=subprocess.PIPE)
    tail.wait_for_err("following")
    for partition in range(4):
        name = {"id": "a", "origin": f"0:{partition}"}
        worker.write(name, json.dumps(whole(name, last(0)), indent=1), partition=partition)
        assert json.loads(tail.process.stdout.readline()) == whole(name, last(0))
    tail.process.stdout.close()
    assert tail.finish().status == 0


def test_tail_keeps_its_place_in_a_live_stream_among_more_than_it_can_remember(sluice, worker):
    tail = sluice.start("tail")
    tail.wait_for_err("following")
    live = {"id": "live", "origin": "1:0"}
    for turn in range(3):
        worker.write(live, piece(turn, "."), partition=0)
        others = [last(0, origin=f"0:{turn * 40_000 + number}") for number in range(40_000)]
        worker.write({"id": "other"}, *others, partition=0)
    worker.write(live, last(4), partition=0)
    tail.wait_for_err("job live (1:0): seq 4 came where 3 was due")


def test_the_partitions_that_tail_reads_share_one_bound_on_memory(sluice, stack, worker):
    """55 MiB come while its output is full, and it may queue 1 MiB and one fetch."""
    stack.client.create_topic("tokens.wide", 64)
    bounds = ("-X", "queued.max.messages.kbytes=1024", "-X", "fetch.max.bytes=1048576")
    tail = sluice.start(
        "tail", "--reply-topic", stack.client.topic("tokens.wide"), *bounds, stdout=subprocess.PIPE
    )

    def resident_mib():
        return (
            int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{tail.process.pid}/status").read_text())[1]) >> 10
        )

    tail.wait_for_err("following")
    name = {"id": "a", "origin": "0:0"}
    worker.write(name, last(0, "x" * (512 << 10)), topic="tokens.wide")
    with tail.process.stdout as out:
        assert out.read(1) == b"["
        before_mib = resident_mib()
        for partition in range(64):
            worker.producer.produce(stack.client.topic("tokens.wide"), bytes(900_000), partition=partition)
        assert worker.producer.flush(PATIENCE_S) == 0
        assert resident_mib() - before_mib < 24


# cancel


def test_cancel_writes_the_control_record(sluice, worker):
    assert sluice.run("cancel", "a").status == 0
    assert sluice.run("cancel", "水", "--origin", "3:17").status == 0
    assert worker.cancellation() == {"cancel": "a"}
    assert worker.cancellation() == {"cancel": "水", "origin": "3:17"}


@pytest.mark.parametrize(
    "arguments, stdin, complaint",
    [
        (["snd"], b"", "did you mean send?"),
        (["send", "--temprature", "1", "Hi"], b"", "did you mean --temperature?"),
        (["send", "--top-p", "2", "Hi"], b"", "--top-p must be a number from 0 to 1"),
        (["send", "--stop-token-ids", "1,", "Hi"], b"", "must be token ids"),
        (["send", "--stop", b"\xff", "Hi"], b"", "--stop must be UTF-8"),
        (["send", "--id", "a" * 513, "Hi"], b"", "512"),
        (["send", "--reply-topic", "no spaces", "Hi"], b"", "reply_topic"),
        (["send", "two", "words"], b"", "put quotes"),
        (["send", "-X", "no.such=1", "Hi"], b"", "no.such"),
        (["send"], b"\n", "the prompt is empty"),
        (["send"], b"\xff", "must be UTF-8"),
        pytest.param(["send"], b"a" * (9 << 20), "8 MiB", id="large"),
        (["tail", "--origin", "0:0"], b"", "needs the job's ID"),
        (["cancel"], b"", "name the job"),
        (["cancel", "a", "--origin", "03:17"], b"", "PARTITION:OFFSET"),
    ],
)
def test_a_mistake_gets_one_line_and_publishes_nothing(sluice, stack, arguments, stdin, complaint):
    command = sluice.run(*arguments, stdin=stdin)
    assert command.status != 0
    assert (command.out, command.err.count("\n")) == ("", 1)
    assert complaint in command.err
    assert stack.client.topics() == {}


# With the real worker


@pytest.fixture
def served(build, shared_stack, tmp_path):
    with Sluice(build, tmp_path, shared_stack.kafka.address, shared_stack.namespace) as command:
        yield command


def test_send_and_tail_show_what_any_client_reads(served, client):
    question = "What is the capital of France?"
    job = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 12}
    expected = client.run(job).text
    assert "Paris" in expected
    send = served.run("send", "--id", "cli-paris", "--temperature", "0", "--max-tokens", "12", question)
    assert (send.status, send.out) == (0, expected)
    tail = served.run("tail", "cli-paris")
    assert (tail.status, tail.out) == (0, expected)


def test_a_reply_topic_is_honoured_and_an_unusable_one_is_reported(served, client):
    client.create_topic("tokens.cli", 3)
    reply = ["--reply-topic", client.topic("tokens.cli")]
    for place in (reply, [*reply, "--reply-partition", "2"], ["--reply-partition", "1"]):
        assert served.run("send", "--id", "cli-reply", "--max-tokens", "2", *place, "Hi").status == 0
        assert served.run("tail", "cli-reply", *place).status == 0
    for place in (["--reply-topic", client.topic("tokens.absent")], [*reply, "--reply-partition", "3"]):
        send = served.run("send", *place, "Hi")
        assert send.status == 1
        assert "invalid_request: reply_" in send.err


@pytest.mark.parametrize("how", ["cancel", "SIGINT", "SIGTERM"])
def test_a_running_job_can_be_cancelled(served, client, how):
    send = served.start("send", "--id", f"cli-{how}", "--json", "--ignore-eos", "Count.")
    send.wait_for_out("\n")
    if how == "cancel":
        assert served.run("cancel", "cli-cancel").status == 0
    else:
        send.process.send_signal(signal.Signals[how])
    assert send.finish().status == 1
    assert client.answer(send.records[0]["origin"]).finish_reason == "cancelled"
