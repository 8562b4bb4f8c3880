"""The edges of the context, of the KV pool and of the model's defaults, and input past the stated limits."""

import json
import re
import resource
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import http2
from support.command import Sluice
from support.jobs import chat, greedy, random_tokens
from support.local_ai import backend_of
from support.stack import Stack
from support.waiting import PATIENCE_S, wait_until
from support.web import Site, read_answer, request_bytes, start_gateway


def test_a_prompt_may_fill_the_context_but_for_one_token(stack):
    stack.start_worker(max_model_len=128)
    fits, too_long = stack.client.run_all([greedy(None, random_tokens(count, 1)) for count in (127, 128)])
    assert (len(fits.token_ids), fits.finish_reason) == (1, "length")
    assert too_long.error["code"] == "context_length_exceeded"


def test_a_job_that_the_whole_pool_cannot_hold_is_refused(stack):
    stack.start_worker(kv_cache_mib=4)
    *refused, small = stack.client.run_all(
        [greedy(1, random_tokens(500, 1)), greedy(500, min_tokens=500), greedy()]
    )
    assert [(stream.error["code"], stream.token_ids) for stream in refused] == [
        ("context_length_exceeded", [])
    ] * 2
    assert small.finish_reason == "length"


def test_the_models_generation_config_gives_defaults_and_no_ceiling(stack, altered_checkpoint):
    defaults = {"eos_token_id": 2, "max_new_tokens": 20, "top_k": 1}
    stack.start_worker(model=altered_checkpoint("generation_config.json", json.dumps(defaults).encode()))
    by_default, longer = stack.client.run_all([greedy(None, temperature=None), greedy(300)])
    assert len(longer.token_ids) == 300
    assert by_default.token_ids == longer.token_ids[:20]


def test_a_template_of_the_operators_gets_the_jobs_variables(stack):
    stack.start_worker(chat_template="{{ opening }} {{ messages[0].content }}")
    job = greedy(prompt=None, messages=[{"role": "user", "content": "a time"}], logprobs=True)
    templated, plain = stack.client.run_all(
        [
            job | {"chat_template_kwargs": {"opening": "Once upon"}},
            greedy(prompt="Once upon a time", logprobs=True),
        ]
    )
    assert templated.logprobs == plain.logprobs


# Input past each limit that the docs state, sent to a worker whose memory is capped. Other files test the
# values on each side of a limit; here most are far past it.

MANY = 500_000


def nested(depth, wrap, innermost):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


def keys(count, value):
    return {str(number): value for number in range(count)}


def tool(name="f", **parameters):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"} | parameters}}


def held_to(**source):
    return greedy(structured_outputs=source)


# For each: a function that makes the job, and words of the error.
OVERSIZED_JOBS = {
    "id": (lambda: greedy(id="a" * MANY), "id 512"),
    "model": (lambda: greedy(model="a" * MANY), "model 512"),
    "reply_topic": (lambda: greedy(reply_topic="a" * MANY), "reply_topic 249"),
    "cache_salt": (lambda: greedy(cache_salt="a" * MANY), "cache_salt 1024"),
    "fields": (lambda: greedy() | keys(100_000, 1), "1000 fields"),
    "metadata": (lambda: greedy(metadata=keys(100_000, {})), "metadata 65536"),
    "metadata's depth": (lambda: greedy(metadata=nested(65, lambda inner: {"a": inner}, 1)), "metadata 64"),
    "messages": (lambda: {"messages": [{"role": "user", "content": ""}] * 200_000}, "messages 10000"),
    "parts": (lambda: chat([{}] * 2_000_000), "messages 100000"),
    "a message": (lambda: chat("a" * 8_000_000), "8192"),
    "token ids": (lambda: greedy(prompt=[1] * 2_500_000), "8192"),
    "variables": (lambda: chat("Hi", chat_template_kwargs=keys(100_000, 1)), "chat_template_kwargs 256"),
    "their values": (lambda: chat("Hi", chat_template_kwargs={"a": [[]] * MANY}), "100000"),
    "stop strings": (lambda: greedy(stop=["a"] * MANY), "stop 256"),
    "a stop string": (lambda: greedy(stop="a" * MANY), "stop 1024"),
    "stop tokens": (lambda: greedy(stop_token_ids=[1] * MANY), "stop_token_ids 1024"),
    "biases": (lambda: greedy(logit_bias=keys(100_000, 1)), "logit_bias 16384"),
    "alternatives": (lambda: greedy(top_logprobs=2**31), "top_logprobs 20"),
    "tools": (lambda: chat("Hi", tools=[tool(f"f{number}") for number in range(513)]), "tools 512"),
    "a tool's name": (lambda: chat("Hi", tools=[tool("f" * 129)]), "name 128"),
    "a tool's values": (lambda: chat("Hi", tools=[tool(examples=[{}] * MANY)]), "tools 100000"),
    "a format's values": (lambda: held_to(choice=["a"] * MANY), "100000"),
    "a format's depth": (lambda: held_to(json=nested(65, lambda inner: {"items": inner}, {})), "deep 64"),
    "the same, as text": (lambda: held_to(json='{"enum":' + "[" * MANY + "]" * MANY + "}"), "deep 64"),
    "a grammar": (lambda: held_to(json={"const": "a" * 7_000_000}), "too long"),
    "a regex": (lambda: held_to(regex="a" * 65537), "regex 65536"),
    "its groups": (lambda: held_to(regex="(" * 30_000 + ")" * 30_000), "100 deep"),
    "its counts": (lambda: held_to(regex="a{10001}"), "10000"),
    "its states": (lambda: held_to(regex="(a|b)*a(a|b){60}"), "too complex"),
    "its steps": (lambda: held_to(regex="((a{9999}){9999}){9999}"), "too complex"),
    "branches": (lambda: held_to(json={"anyOf": [{"minLength": n} for n in range(1001)]}), "1000"),
    "optional properties": (lambda: held_to(json={"properties": keys(1001, {})}), "1000"),
    "minLength": (lambda: held_to(json={"type": "string", "minLength": 1_000_001}), "minLength 1000000"),
    "minItems": (lambda: held_to(json={"type": "array", "minItems": 1_000_001}), "minItems 1000000"),
    "multipleOf": (lambda: held_to(json={"type": "integer", "multipleOf": 10_001}), "multipleOf"),
}


def cap_memory(worker, spare_mib):
    """The worker dies if it maps that much more than it has now."""
    pid = worker.process.pid
    mapped_kib = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    _, hard = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, ((mapped_kib << 10) + (spare_mib << 20), hard))


@pytest.fixture(scope="module")
def stack_to_cap(build, model_dir, kafka, tmp_path_factory):
    with Stack(build, model_dir, kafka, None, tmp_path_factory.mktemp("capped")) as stack:
        stack.start_worker(http=0, grpc=0, kv_cache_mib=8)
        yield stack
        assert stack.client.run(greedy(2)).finish_reason == "length"


@pytest.fixture
def capped(stack_to_cap):
    cap_memory(stack_to_cap.workers[0], 192)
    return stack_to_cap


@pytest.mark.parametrize(("make_job", "words"), OVERSIZED_JOBS.values(), ids=OVERSIZED_JOBS)
def test_a_job_past_a_limit_is_refused_in_bounded_memory(capped, make_job, words):
    stream = capped.client.run(make_job(), validate=False)
    assert (stream.finish_reason, stream.token_ids) == ("error", [])
    assert all(word in stream.error["message"] for word in words.split()), stream.error


def test_a_large_tracing_header_is_only_on_the_last_record(capped):
    echoed, dropped = (
        capped.client.run(greedy(2), headers={"x-request-id": b"a" * size}) for size in (4096, 4097)
    )
    assert "x-request-id" in dict(echoed.messages[0].headers())
    assert "x-request-id" not in dict(dropped.messages[0].headers() or [])
    assert "x-request-id" in dict(dropped.messages[-1].headers())
    assert dropped.finish_reason == "length"


@pytest.mark.parametrize(
    ("path", "body"),
    [("/tokenize", {"prompt": "1" * (2**20 + 1)}), ("/detokenize", {"tokens": [1] * (2**20 + 1)})],
)
def test_too_many_tokens_to_convert_are_refused(capped, path, body):
    status, answer = Site(capped.workers[0]).post(path, body)
    assert status == 400 and "1048576" in answer["error"]["message"], answer


def test_grpc_holds_only_so_many_connections(capped):
    address = capped.workers[0].wait_for_log(r"grpc://(\S+)")[1]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    host, port = address.rsplit(":", 1)
    with ExitStack() as opened:
        *_, last = [opened.enter_context(http2.Connection(address)) for _ in range(2048)]
        with socket.create_connection((host, int(port)), PATIENCE_S) as surplus:
            assert surplus.recv(1) == b""
        last.call("Health", http2.message(b""))
        assert last.read_answer()[1] == 0


def test_grpc_holds_only_so_many_bytes_of_requests(capped):
    cap_memory(capped.workers[0], 2 * 256 + 64)  # A growing buffer maps up to twice what it holds.
    finished = threading.Event()

    def never_ending_request():
        yield bytes(8 << 20)
        finished.wait()

    with backend_of(capped.workers[0]) as backend, ExitStack() as at_the_end:
        at_the_end.callback(finished.set)
        begin = backend.channel.stream_unary("/backend.Backend/Predict").future
        calls = [begin(never_ending_request(), wait_for_ready=True) for _ in range(33)]
        refused = wait_until(lambda: [call for call in calls if call.done()], "a refusal")
        assert "at most 256 MiB" in refused[0].details()


def test_a_whole_answer_over_http_has_a_limit(build, stack, tmp_path):
    """No model writes so much quickly, so the test plays the worker."""
    client = stack.client
    client.create_topic("tokens")
    gateway = start_gateway(build, stack, tmp_path)
    client.produce("models", [json.dumps({"v": 1, "model": "m"})], key="model:m")
    wait_until(lambda: gateway.openai.models.list().data, "the model")
    requests = client.follow("requests")
    with gateway.connect(request_bytes("/v1/completions", greedy(model="m"))) as connection:
        job = json.loads(client.wait_until(lambda: requests, "the job")[0].value())
        record = {"id": job["id"], "origin": "0:0", "attempt": 0, "token_ids": [1], "text": "a" * (1 << 19)}
        records = (json.dumps(record | {"seq": seq}) for seq in range(129))
        client.produce("tokens.gateways", records, key=job["id"], partition=job["reply_partition"])
        with read_answer(connection) as answer:
            assert answer.status == 400 and b"larger than 64 MiB" in answer.read()


def test_a_batch_line_past_the_limit_fails_alone(build, capped, tmp_path):
    jobs, rows = tmp_path / "jobs.jsonl", tmp_path / "rows.jsonl"
    jobs.write_text("".join(json.dumps(job) + "\n" for job in (greedy(prompt="a" * (8 << 20)), greedy(1))))
    with Sluice(build, tmp_path, capped.kafka.address, capped.namespace) as sluice:
        sluice.run("batch", jobs, "--output", rows, "--ordered")
    refused, answered = map(json.loads, rows.read_text().splitlines())
    assert "8388608" in refused["error"]["message"] and answered["finish_reason"] == "length"
