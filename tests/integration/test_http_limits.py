"""The key, the limits and the stop of the HTTP server, on a worker that has no Kafka."""

import select
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest

from support.jobs import endless, forced
from support.waiting import wait_until
from support.web import Site, events, read_answer, request_bytes, streamed_tokens
from support.worker import Worker, flags


@pytest.fixture
def serve(build, model_dir, tmp_path):
    workers = []

    def serve(program="sluice-worker", variables=None, arguments=(), **options):
        command = [build / program, *flags(model=model_dir, served_model_name="smol", http=0, **options)]
        workers.append(Worker([*command, *arguments], tmp_path / "worker.log", variables))
        return Site(workers[-1], options.get("api_key", "none"))

    yield serve
    for worker in workers:
        worker.check()
        worker.kill()


def test_the_key_guards_all_but_the_probes(serve):
    site = serve(api_key="hunter2")
    assert site.openai.models.list().data
    for wrong in ("hunter", "hunter22", "Hunter2"):
        with pytest.raises(openai.AuthenticationError):
            site.openai.with_options(api_key=wrong).models.list()
    for path in ("/generate", "/tokenize", "/v1/completions", "/%761/responses", "/health/../generate"):
        assert site.post(path, forced(504))[0] == 401
    assert [site.get(path)[0] for path in ("/health", "/ready", "/metrics")] == [200] * 3
    assert "hunter2" not in site.program.log


def test_each_of_several_keys_works_in_either_header(serve):
    site = serve(arguments=["--api-key", "one,1", "--api-key", "two"])
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    for key, status in (("one,1", 200), ("two", 200), ("one", 401)):
        assert site.post("/v1/messages", body, Authorization=f"Bearer {key}")[0] == status
        assert site.post("/v1/messages", body, **{"x-api-key": key})[0] == status
    _, refusal = site.post("/v1/messages", body)
    assert (refusal["type"], refusal["error"]["type"]) == ("error", "authentication_error")


def test_jobs_and_connections_past_their_limits_get_429(serve):
    site = serve(http_max_jobs=2, http_max_connections=4)
    with site.begin(endless()) as first, read_answer(first):
        with site.connect(), site.connect(), site.connect():
            status, body = site.get("/health")
            assert status == 429 and "--http-max-connections" in body["error"]["message"]
        wait_until(lambda: site.get("/health")[0] == 200, "room for a connection")
        status, body = site.post("/v1/completions", {"prompt": ["a", "b"]})
        assert status == 429 and "--http-max-jobs" in body["error"]["message"]
        status, body = site.post("/v1/completions", {"prompt": ["a", "b", "c"]})  # no wait would help
        assert status == 400 and "3 prompts, and this server takes 2" in body["error"]["message"]
        assert site.post("/generate", forced(504, 1)) == (200, {"text": "The"})


def test_unfinished_uploads_give_way_and_unread_answers_cannot_fill_memory(serve, tokenizer):
    site = serve()
    upload = request_bytes("/generate", b" " * 8_000_000)
    with ExitStack() as opened:
        oldest, *_ = [opened.enter_context(site.connect(upload[:-1])) for _ in range(33)]
        wait_until(lambda: site.send(upload)[0] == 400 and select.select([oldest], [], [], 0)[0], "a refusal")
        with read_answer(oldest) as answer:
            assert answer.status == 429 and b"256 MiB" in answer.read()

    token = max(tokenizer.get_vocab().items(), key=lambda item: len(item[0]))[1]
    count = (8 << 20) // len(tokenizer.decode([token]).encode())
    status, body = site.post("/detokenize", {"tokens": [token] * (count + 1)})
    assert status == 400 and "more than 8388608 bytes" in body["error"]["message"]
    request = request_bytes("/detokenize", {"tokens": [token] * count})
    with ExitStack() as opened:
        for share in (1, 6, 24):
            unread = request_bytes("/detokenize", {"tokens": [token] * (count // share)})
            deaf = (opened.enter_context(site.connect(unread, receive_bytes=4096)) for _ in range(33))
            assert any(connection.recv(12) == b"HTTP/1.1 429" for connection in deaf)
        status, body = site.post("/v1/completions", endless(n=16, logprobs=20))
        assert status == 429 and "256 MiB" in body["error"]["message"]
        assert site.post("/generate", forced(504, 1))[0] == 200
    wait_until(lambda: site.send(request)[0] == 200, "the memory to be free")


def test_a_large_request_is_parsed_off_the_event_loop(serve):
    """Whatever the machine's speed, the loop's thread does the smaller part of the work."""
    site = serve()
    pid = site.program.process.pid
    threads = {(each / "comm").read_text().strip(): each.name for each in Path(f"/proc/{pid}/task").iterdir()}

    def user_ticks(thread):
        return int(Path(f"/proc/{pid}/task/{thread}/stat").read_text().rpartition(")")[2].split()[11])

    before = user_ticks(pid)
    items = [{"role": "user", "content": [{"type": "input_text", "text": "a" * 700}]}] * 10_000
    for _ in range(3):
        assert site.post("/v1/responses", {"input": items, "model": "absent"})[0] == 404
    assert user_ticks(threads["http-parse"]) > user_ticks(pid) - before
    assert site.post("/generate", forced(504, 1, user="a" * 100_000)) == (200, {"text": "The"})


def test_idle_slow_and_deaf_clients_are_dropped_but_not_one_that_waits(serve):
    site = serve(http_timeout_s=1)
    verbose = endless(n=16, logprobs=20)
    with (
        site.connect(request_bytes("/v1/completions", endless(timeout=2.5))) as waiting,
        site.connect() as idle,
        site.begin(verbose, receive_bytes=4096),
        site.connect(b"GET /health HTTP/1.1\r\nCookie: ") as slow,
    ):

        def drip():
            slow.send(b"a")
            try:
                return slow.recv(100, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None

        slow.settimeout(None)
        assert wait_until(drip, "a refusal").startswith(b"HTTP/1.1 408")
        assert idle.recv(1) == b""
        assert read_answer(waiting).status == 504
        site.wait_for_gauge("sluice_http_jobs", 0)


def test_sigterm_lets_answers_finish(serve):
    site = serve("tests/chaos/faulty-worker", {"CRAWL_AFTER": "1"}, shutdown_timeout_s=1000)
    with site.connect() as idle, site.begin(forced(504, 30)) as connection:
        answer = read_answer(connection)
        site.program.signal(signal.SIGTERM)
        assert streamed_tokens(events(answer)) == [504] * 30
        assert idle.recv(1) == b""
        assert site.program.wait() == 0


def test_sigterm_ends_what_takes_too_long_with_an_error(serve):
    site = serve(shutdown_timeout_s=1)
    with site.begin(endless()) as stream, site.connect(request_bytes("/generate", endless())) as whole:
        answer = read_answer(stream)
        site.wait_for_gauge("sluice_http_jobs", 2)
        site.program.signal(signal.SIGTERM)
        site.program.wait_for_log("stopping")
        assert list(events(answer))[-1]["error"]["code"] == "server_stopping"
        with pytest.raises(ConnectionRefusedError):
            site.connect()
        assert read_answer(whole).status == 503
    assert site.program.wait() == 0


def test_health_fails_while_a_step_is_stuck(serve):
    """It does so for the second half of --watchdog-s, and then the worker ends."""
    site = serve("tests/chaos/faulty-worker", {"FAULT": "stick-in-a-step", "FAULT_AFTER": "8"}, watchdog_s=6)
    site.program.may_exit = True
    assert site.get("/health")[0] == 200
    with site.begin(endless()):
        wait_until(lambda: site.get("/health")[0] == 503, "/health to fail")
