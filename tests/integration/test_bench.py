"""sluice bench, through Kafka and against a server that speaks OpenAI's streams."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.command import Sluice

LATENCIES = ["first_token_ms", "between_tokens_ms", "between_chunks_ms", "request_ms"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], job))
        self.send_response(429 if job.get("model") == "busy" else 200)
        self.end_headers()
        piece = {"delta": {"content": "a"}} if "messages" in job else {"text": "a"}
        usage = {"prompt_tokens": 3, "completion_tokens": job["max_tokens"]}
        chunks = [{"choices": [piece]}] * job["max_tokens"] + [{"choices": [], "usage": usage}]
        self.wfile.write("".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def sluice(build, shared_stack, tmp_path):
    with Sluice(build, tmp_path, shared_stack.kafka.address, shared_stack.namespace) as sluice:
        yield sluice


def test_through_kafka_it_counts_what_the_worker_made(sluice):
    options = "--requests 4 --concurrency 2 --prompt-tokens 5 --prefix-tokens 2 --output-tokens 3"
    command = sluice.run("bench", "--json", *options.split())
    assert command.status == 0, command.err
    (figures,) = command.records
    assert [figures[key] for key in ("requests", "failed", "prompt_tokens", "output_tokens")] == [
        4,
        0,
        28,
        12,
    ]
    assert figures["output_tokens_per_s"] == pytest.approx(12 / figures["seconds"], abs=0.001)
    for latency in LATENCIES:
        assert 0 <= figures[latency]["p50"] <= figures[latency]["p99"] <= 1000 * figures["seconds"]


def test_drawn_jobs_follow_the_flags_and_the_seed(sluice, server):
    options = "--requests 20 --concurrency 1 --prompt-tokens 2-4 --output-tokens 1-3 --token-ids 5,70-79"
    arguments = ["bench", "--url", server.url, *options.split(), "--prefixes", "2", "--prefix-tokens", "9"]
    commands = [sluice.run(*arguments, "--seed", seed) for seed in "112"]
    assert [command.status for command in commands] == [0] * 3
    assert "20 requests in" in commands[0].out
    assert {(path, key) for path, key, _ in server.requests} == {("/v1/completions", None)}
    jobs = [job for _, _, job in server.requests]
    assert jobs[:20] == jobs[20:40] != jobs[40:]
    assert {len(job["prompt"]) for job in jobs} == {11, 12, 13}
    assert {job["max_tokens"] for job in jobs} == {1, 2, 3}
    assert {token for job in jobs for token in job["prompt"]} == {5, *range(70, 80)}
    assert len({tuple(job["prompt"][:9]) for job in jobs[:20]}) == 2


def test_a_file_of_jobs_is_sent_and_failures_are_counted(sluice, server, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    lines = [{"custom_id": "a", "url": "/v1/chat/completions", "body": chat}, chat | {"model": "busy"}]
    path = tmp_path / "jobs.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    command = sluice.run("bench", "--json", "--url", f"{server.url}/v1/", "--api-key", "k", "--jobs", path)
    assert command.status == 1
    assert "1 of 2 requests failed; the first: HTTP 429" in command.err
    assert [command.records[0][key] for key in ("requests", "failed", "output_tokens")] == [2, 1, 2]
    streamed = chat | {"stream": True, "stream_options": {"include_usage": True}}
    assert ("/v1/chat/completions", "Bearer k", streamed) in server.requests


@pytest.mark.parametrize(
    "option", ["--prompt-tokens=9-3", "--output-tokens=0", "--token-ids=1,", "--url=here"]
)
def test_a_wrong_value_is_named(sluice, option):
    command = sluice.run("bench", option)
    assert command.status == 1
    assert option.split("=")[0] + " must" in command.err
