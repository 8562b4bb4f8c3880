"""What only `sluice gateway` does. test_http.py has the API itself."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from support.command import Sluice
from support.jobs import endless, forced, sampled
from support.services import Service
from support.stack import ALLOW_SHORT_SESSIONS, MODEL_NAME, SHORT_SESSION, Stack
from support.waiting import wait_until
from support.web import events, read_answer, request_bytes, start_gateway, streamed_tokens


def partition_of(gateway):
    return int(re.search(r"partition (\d+)", gateway.program.log)[1])


def test_a_stream_goes_on_through_the_death_of_its_worker_and_of_the_broker(build, model_dir, tmp_path):
    job = sampled(80, seed=11)
    with (
        Service("kafka", tmp_path, ALLOW_SHORT_SESSIONS) as kafka,
        Stack(build, model_dir, kafka, None, tmp_path) as stack,
    ):
        first = stack.start_worker(*SHORT_SESSION, crawl_after=4)
        gateway = start_gateway(build, stack, tmp_path)
        with gateway.begin(job) as connection:
            chunks = events(read_answer(connection))
            seen = [next(chunks), next(chunks)]
            first.kill()
            kafka.restart()
            assert gateway.gauge("sluice_http_jobs") == 1
            stack.launch_worker(*SHORT_SESSION)
            seen += chunks
        assert streamed_tokens(seen) == stack.client.run(job).token_ids


def test_gateways_read_their_own_partitions_and_leave_no_topic(build, stack, tmp_path):
    first = start_gateway(build, stack, tmp_path)
    assert first.get("/ready") == (503, {"status": "unavailable", "reason": "no model has a live worker"})
    assert first.post("/generate", forced(504))[0] == 404
    stack.start_worker()
    topics = stack.client.topics()
    second = start_gateway(build, stack, tmp_path, api_key="hunter2", shutdown_timeout_s=0)
    assert partition_of(first) != partition_of(second)
    assert stack.client.topics() == topics
    wait_until(lambda: first.get("/ready")[0] == 200, "the gateway to know of the worker")
    assert second.post("/generate", forced(504))[0] == 401

    with Sluice(build, tmp_path, stack.kafka.address, stack.namespace) as sluice:
        assert sluice.run("models", "alias", "small", MODEL_NAME).status == 0
    wait_until(lambda: len(first.openai.models.list().data) == 2, "the alias")
    assert first.post("/v1/completions", forced(504, 1, model="small"))[1]["model"] == MODEL_NAME

    request = request_bytes("/v1/completions", endless(stream=True), Authorization="Bearer hunter2")
    with second.connect(request) as connection, read_answer(connection) as answer:
        job_id = next(events(answer))["id"]
        assert second.program.stop() == 0
    assert [json.loads(m.value()) for m in stack.client.messages("control")] == [{"cancel": job_id}]
    replies = [m for m in stack.client.messages("tokens.gateways") if m.key()]
    places = {(m.key().decode() == job_id, m.partition()) for m in replies}
    assert places == {(False, partition_of(first)), (True, partition_of(second))}


class Script:
    """Plays a worker, to write the records that a real one writes only in rare races."""

    def __init__(self, stack, gateway):
        self.stack = stack
        self.gateway = gateway
        self.producer = Producer(
            {"bootstrap.servers": stack.kafka.address, "enable.idempotence": True, "compression.type": "lz4"}
        )
        self.producer.produce(f"{stack.namespace}.models", json.dumps({"v": 1, "model": "m"}), "model:m")
        self.producer.flush()
        wait_until(lambda: gateway.openai.models.list().data, "the model")

    def play(self, *records, path="/v1/completions", body=None):
        """Returns the socket of a request, by default for a stream, that has been answered with these."""
        body = body or forced(504, stream=True, return_token_ids=True)
        received = self.stack.client.follow("requests")
        count = len(received)
        connection = self.gateway.connect(request_bytes(path, body | {"model": "m"}), receive_bytes=4096)
        self.stack.client.wait_until(lambda: len(received) > count, "the job")
        self.answer(received[-1], *records)
        self.producer.flush()
        return connection

    def answer(self, request, *records):
        job = json.loads(request.value())
        for record in records:
            whole = {"id": job["id"], "origin": "0:0", "attempt": 0, "token_ids": [], "text": ""} | record
            self.producer.produce(job["reply_topic"], json.dumps(whole), job["id"], job["reply_partition"])


@pytest.fixture(scope="module")
def script(build, model_dir, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    with Stack(build, model_dir, kafka, None, folder) as stack:
        stack.client.create_topic("tokens", 1)
        # A script's records compress 200-fold, and a whole fetch is unpacked at once.
        yield Script(stack, start_gateway(build, stack, folder, kafka="max.partition.fetch.bytes=16384"))


def test_stale_records_never_reach_the_client(script):
    with script.play(
        {"seq": 0, "token_ids": [1]},
        {"seq": 0, "token_ids": [1]},
        {"seq": 1, "token_ids": [9], "origin": "0:1"},
        {"attempt": 2, "resumed": True},
        {"seq": 1, "token_ids": [9]},
        {"seq": 2, "token_ids": [9], "finish_reason": "length", "done": True},
        {"attempt": 2, "seq": 1, "token_ids": [2], "finish_reason": "length", "done": True},
        {"attempt": 2, "seq": 2, "token_ids": [9]},
    ) as connection:
        assert streamed_tokens(events(read_answer(connection))) == [1, 2]


def test_a_gap_is_an_error_and_no_wrong_answer(script):
    with script.play({"seq": 0, "token_ids": [1]}, {"seq": 2, "token_ids": [3]}) as connection:
        first, last = events(read_answer(connection))
    assert (streamed_tokens([first]), last["error"]["code"]) == ([1], "internal_error")


def test_a_client_that_falls_far_behind_is_cut_off(script):
    with script.play(*({"seq": i, "token_ids": [1], "text": "a" * 500_000} for i in range(12))) as connection:
        script.gateway.wait_for_gauge("sluice_http_jobs", 0)
        assert list(events(read_answer(connection)))[-1]["error"]["code"] == "slow_reader"


REQUESTS = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": [{"role": "user", "content": "Hi"}]},
    "/generate": {"prompt": "Hi"},
    "/v1/score/evaluation": {"input": ["Hi"]},
}
ROUTES = [(path, False) for path in REQUESTS] + [(path, True) for path in list(REQUESTS)[:4]]
FIRST = {"seq": 0, "token_ids": [1], "text": "a"}


def last_object(script, path, stream, *records):
    with script.play(*records, path=path, body=REQUESTS[path] | {"stream": stream}) as connection:
        answer = read_answer(connection)
        last = (
            [e for e in events(answer) if e.get("type") != "message_stop"][-1]
            if stream
            else json.load(answer)
        )
    return answer.status, last.get("response", last)


@pytest.mark.parametrize(("path", "stream"), ROUTES)
def test_every_route_passes_on_an_inexact_answer_and_a_changed_model(script, path, stream):
    end = {"seq": 1, "finish_reason": "stop", "done": True}
    assert "exact" not in last_object(script, path, stream, FIRST, end)[1]
    assert last_object(script, path, stream, FIRST, end | {"exact": False})[1]["exact"] is False
    bare_end = {"seq": 1, "done": True, "exact": False}
    assert last_object(script, path, stream, FIRST | {"finish_reason": "stop"}, bare_end)[1]["exact"] is False
    changed = end | {"finish_reason": "error", "error": {"code": "model_changed", "message": "other weights"}}
    status, last = last_object(script, path, stream, FIRST, changed)
    assert (status, last["error"]["code"]) == (200 if stream else 500, "model_changed")


def test_an_answer_is_gathered_from_records_of_any_content(script):
    entry = {"token": "a", "logprob": -1.5, "bytes": [97], "top_logprobs": []}
    parts = [
        {"reasoning_content": "so"},
        {"logprobs": {"content": [entry]}},
        {"text": "a", "finish_reason": "stop", "done": True},
    ]
    records = [part | {"seq": seq} for seq, part in enumerate(parts)]
    (choice,) = last_object(script, "/v1/chat/completions", False, *records)[1]["choices"]
    assert (choice["message"]["reasoning_content"], choice["logprobs"]["content"]) == ("so", [entry])


def test_clients_that_read_nothing_stay_within_the_budget(script):
    """Each stays under the 4 MiB at which it would be cut off alone."""
    gateway, received = script.gateway, script.stack.client.follow("requests")
    count, earlier = 150, len(received)
    pieces = [{"seq": seq, "token_ids": [1], "text": "a" * 100_000} for seq in range(30)]
    with ExitStack() as opened:
        for _ in range(count):
            opened.enter_context(gateway.begin(forced(504, model="m"), receive_bytes=4096))
        script.stack.client.wait_until(lambda: len(received) == earlier + count, "the jobs")
        for request in received[earlier:]:
            script.answer(request, *pieces)
            script.producer.flush()
        with script.play(*pieces, {"seq": 30, "finish_reason": "stop", "done": True}) as connection:
            assert streamed_tokens(events(read_answer(connection))) == [1] * 30
        assert 60 < gateway.gauge("sluice_http_jobs") <= (256 << 20) / 2_800_000
    gateway.wait_for_gauge("sluice_http_jobs", 0)
    status = Path(f"/proc/{gateway.program.process.pid}/status").read_text()
    peak_mib = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10
    assert peak_mib < 512, "the budget, and as much for librdkafka and the allocator"


def test_all_of_the_tokens_topic_is_read_but_only_while_a_job_is_silent(build, stack, tmp_path):
    client = stack.client
    topic = client.topic("tokens")
    client.create_topic("tokens", 1)
    gateway = start_gateway(build, stack, tmp_path, log_level="debug", kafka="debug=topic")
    started, stopped = (rf"{verb} consuming {topic} \[0\]" for verb in ("Start", "Stop"))
    script = Script(stack, gateway)
    assert not re.search(started, gateway.program.log)
    with script.play({"seq": 0, "token_ids": [1]}) as connection:
        gateway.program.wait_for_log(started)
        client.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        wait_until(lambda: len(script.producer.list_topics(topic).topics[topic].partitions) == 2, "two")
        job_id = client.messages("requests")[0].key().decode()
        error = {"code": "invalid_request", "message": "too large"}
        stray = {"id": job_id, "origin": "0:0", "attempt": 0, "seq": 0, "token_ids": [], "text": ""}
        script.producer.produce(topic, json.dumps(stray | {"done": True, "error": error}), job_id, 1)
        script.producer.flush()
        *_, last = events(read_answer(connection))
    assert last["error"]["message"] == "a worker cannot answer this gateway: too large"

    def is_resting():
        log = gateway.program.log
        return len(re.findall(started, log)) == len(re.findall(stopped, log))

    wait_until(is_resting, "the gateway to stop reading")
