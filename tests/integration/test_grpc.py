"""LocalAI's back end, through grpcio."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from support import http2
from support.jobs import STORY, chat, greedy
from support.local_ai import TYPES, backend_of, encode
from support.metrics import metric
from support.waiting import PATIENCE_S, wait_until
from support.worker import Worker, flags

Code = grpc.StatusCode
ENDLESS = {"Prompt": STORY, "Tokens": 8000, "IgnoreEOS": True, "FrequencyPenalty": 2}


@pytest.fixture(scope="module")
def launch(build, tmp_path_factory):
    workers = []

    def launch(*words, **options):
        log = tmp_path_factory.mktemp("grpc") / "worker.log"
        workers.append(Worker([build / "sluice-worker", *words, *flags(**options)], log))
        return workers[-1]

    yield launch
    for worker in workers:
        worker.kill()


@pytest.fixture(scope="module")
def worker(launch, model_dir):
    worker = launch(model=model_dir, grpc=0, http=0).wait_until_ready()
    yield worker
    assert worker.stop() == 0, worker.log


@pytest.fixture(scope="module")
def backend(worker):
    with backend_of(worker) as backend:
        yield backend


def refusal(function, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        function(*arguments, **fields)
    return caught.value.code(), caught.value.details()


def wait_until_idle(worker):
    wait_until(lambda: metric(worker, "vllm:kv_cache_usage_perc") == 0, "the job to leave the engine")


SAMPLED = {"seed": 7, "temperature": 1.3, "top_k": 50, "top_p": 0.95, "min_p": 0.01, "max_tokens": 16}
SAMPLED |= {"repetition_penalty": 1.2, "frequency_penalty": 0.7, "presence_penalty": -0.4}
SAME_REQUESTS = [
    (greedy(8), {"Prompt": STORY, "Tokens": 8, "IgnoreEOS": True, "Threads": 4, "TypicalP": 1}),
    (greedy(2), {"Prompt": STORY, "Tokens": 2, "IgnoreEOS": True, "Tools": "null", "LogitBias": " {} "}),
    (greedy(3, "é\0 after a NUL"), {"Prompt": "é\0 after a NUL", "Tokens": 3, "IgnoreEOS": True}),
    (greedy(200, stop=["zzz", " named"]), {"Prompt": STORY, "StopPrompts": ["zzz", " named"]}),
    (
        chat("Name a river.", 12),
        {
            "Messages": [{"role": "user", "content": "Name a river."}],
            "UseTokenizerTemplate": True,
            "Tokens": 12,
        },
    ),
    (
        {"prompt": STORY} | SAMPLED,
        {"Prompt": STORY, "Seed": 7, "Temperature": 1.3, "TopK": 50, "TopP": 0.95, "MinP": 0.01, "Tokens": 16}
        | {"Penalty": 1.2, "FrequencyPenalty": 0.7, "PresencePenalty": -0.4},
    ),
    (
        {"prompt": STORY, "seed": 3, "temperature": 2, "top_p": 0.9, "max_tokens": 8},
        {"Prompt": STORY, "Seed": 3, "Temperature": 2, "Tokens": 8},
    ),
]


# What LocalAI sends for a response_format of json_object.
JSON_MODE = r"""root   ::= object
value  ::= object | array | string | number | ("true" | "false" | "null") ws
object ::= "{" ws ( string ":" ws value ("," ws string ":" ws value)* )? "}" ws
array  ::= "[" ws ( value ("," ws value)* )? "]" ws
string ::= "\"" (
    [^"\\] |
    "\\" (["\\/bfnrt] | "u" [0-9a-fA-F] [0-9a-fA-F] [0-9a-fA-F] [0-9a-fA-F]) # escapes
  )* "\"" ws
number ::= ("-"? ([0-9] | [1-9] [0-9]*)) ("." [0-9]+)? ([eE] [-+]? [0-9]+)? ws
ws ::= ([ \t\n] ws)?"""
SAME_REQUESTS += [
    (
        {"prompt": STORY, "max_tokens": 6, "temperature": 0, "response_format": {"type": "json_object"}},
        {"Prompt": STORY, "Tokens": 6, "Grammar": JSON_MODE},
    ),
    (
        {"prompt": STORY, "temperature": 0, "structured_outputs": {"json": {"const": [1, 2]}}},
        {"Prompt": STORY, "Tokens": -1, "Grammar": '{"const": [1, 2]}'},
    ),
    (
        greedy(2),
        {"Prompt": STORY, "Tokens": 2, "IgnoreEOS": True, "ToolChoice": "auto"}
        | {"Tools": '[{"type": "function", "function": {"name": "f"}}]'}
        | {
            "Metadata": [
                {"key": "chat_template_kwargs", "value": '{"a": 1}'},
                {"key": "reasoning_effort", "value": "low"},
            ]
        },
    ),
]


def test_a_negative_count_of_tokens_sets_no_limit(backend):
    call = backend.stream(Prompt="Hi", Tokens=-1, LogitBias='{"504": 100}')
    assert any(reply.tokens > 200 for reply in call)
    call.cancel()


def test_a_job_gets_the_same_answer_as_through_kafka_whole_and_streamed(backend, client):
    expected = client.run_all([job for job, _ in SAME_REQUESTS])
    with ThreadPoolExecutor(2 * len(SAME_REQUESTS)) as pool:
        wholes = pool.map(lambda pair: backend.predict(**pair[1]), SAME_REQUESTS)
        streams = pool.map(lambda pair: list(backend.stream(**pair[1])), SAME_REQUESTS)
    for kafka, whole, pieces in zip(expected, wholes, streams, strict=True):
        assert whole.message.decode() == "".join(piece.message.decode() for piece in pieces) == kafka.text
        assert whole.tokens == pieces[-1].tokens == len(kafka.token_ids)
        assert whole.prompt_tokens == pieces[0].prompt_tokens == kafka.usage["prompt_tokens"]
        assert len(pieces) > 1


@pytest.mark.parametrize(
    "fields, complaint",
    [
        ({"Prompt": "", "Messages": [{"role": "user", "content": "Hi"}]}, "UseTokenizerTemplate"),
        ({"Temperature": -1}, "temperature"),
        ({"TopP": float("nan")}, "TopP must be a finite number"),
        ({"Prompt": "a " * 9000}, "8192"),
        ({"Grammar": 'root ::= "a"'}, "Grammar is not supported"),
        ({"Grammar": JSON_MODE.replace("::= object", "::= array")}, "Grammar is not supported"),
        ({"Images": ["AAAA"]}, "Images is not supported"),
        ({"TypicalP": 0.5}, "TypicalP is not supported"),
        ({"LogitBias": "504+1"}, "LogitBias must hold JSON"),
        ({"LogitBias": '{}, "n": 2'}, "LogitBias must hold JSON"),
        ({"Tools": json.dumps([0] * 100_000)}, "Tools holds 100001 JSON values"),
        ({"Tools": "[" * 65 + "]" * 65}, "Tools is nested 65 deep"),
        ({"LogitBias": '{"é 100%": 1}'}, "logit_bias"),
    ],
)
def test_a_wrong_field_is_refused_by_name(backend, fields, complaint):
    code, details = refusal(backend.predict, **{"Prompt": "Hi"} | fields)
    assert code == Code.INVALID_ARGUMENT
    assert complaint in details


def test_a_large_message_is_answered_or_refused_like_a_small_one(backend):
    fields = {"Prompt": "Hi", "Tokens": 2}
    padding = " " * 100_000
    assert backend.predict(**fields, LogitBias='{"504": 100}' + padding).message == b"TheThe"
    code, details = refusal(backend.predict, **fields, LogitBias="{" + padding)
    assert (code, "LogitBias" in details) == (Code.INVALID_ARGUMENT, True), details


@pytest.mark.parametrize(
    "method, request_bytes, code, complaint",
    [
        ("Embedding", b"", Code.UNIMPLEMENTED, "method"),
        ("Predict", b"\x0a\x05Hi", Code.INVALID_ARGUMENT, "not of the method's type"),
        ("Predict", b"\x0a\x01\xff", Code.INVALID_ARGUMENT, "Prompt must be UTF-8"),
        ("Predict", b"\xe2\x02\x00" * 2_000_000, Code.INVALID_ARGUMENT, "too many fields"),
        ("Predict", bytes((8 << 20) + 1), Code.RESOURCE_EXHAUSTED, "at most 8 MiB"),
    ],
    ids=["unknown method", "cut short", "not text", "two million messages", "too large"],
)
def test_a_wrong_message_ends_only_its_own_call(backend, method, request_bytes, code, complaint):
    found, details = refusal(backend.call, method, request_bytes)
    assert (found, complaint in details) == (code, True), details
    assert backend.health().message == b"OK"


@pytest.mark.parametrize(
    "body, headers, code",
    [
        (http2.message(b""), {}, Code.OK),
        (b"", {}, Code.INVALID_ARGUMENT),
        (http2.message(b"") * 2, {}, Code.INVALID_ARGUMENT),
        (b"\1\0\0\0\0", {}, Code.UNIMPLEMENTED),
        (http2.message(b""), {"grpc_timeout": "soon"}, Code.INVALID_ARGUMENT),
        (http2.message(b""), {"content_type": "text/plain"}, Code.INVALID_ARGUMENT),
    ],
    ids=["right", "no message", "two messages", "compressed", "bad timeout", "not gRPC"],
)
def test_wrong_framing_gets_a_status(backend, body, headers, code):
    with http2.Connection(backend.address) as connection:
        connection.call("Health", body, **headers)
        assert connection.read_answer()[1] == code.value[0]


def test_a_client_that_speaks_no_http2_is_dropped(backend):
    host, port = backend.address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: worker\r\n\r\n")
        assert len(connection.makefile("rb").read()) < 100


def test_cancelling_frees_the_job(worker, backend):
    call = backend.stream(**ENDLESS)
    next(call)
    assert metric(worker, "vllm:num_requests_running") == 1
    call.cancel()
    wait_until_idle(worker)


def test_the_worker_keeps_the_deadline_itself(worker, backend):
    with http2.Connection(backend.address) as connection:
        connection.call("Predict", http2.message(encode("PredictOptions", **ENDLESS)), grpc_timeout="150m")
        assert connection.read_answer() == (b"", Code.DEADLINE_EXCEEDED.value[0])
        wait_until_idle(worker)


def test_a_finished_call_that_gets_no_window_is_reset(backend):
    with http2.Connection(backend.address, window=0) as connection:
        connection.call("Health", http2.message(b""), grpc_timeout="150m")
        assert connection.read_reset() == http2.CANCEL


def test_a_connection_that_ends_frees_its_job(worker, backend):
    with http2.Connection(backend.address) as connection:
        connection.call("Predict", http2.message(encode("PredictOptions", **ENDLESS)))
        wait_until(lambda: metric(worker, "vllm:kv_cache_usage_perc") > 0, "the job to start")
    wait_until_idle(worker)


def test_a_client_that_does_not_read_pauses_its_job_which_then_goes_on_and_counts_once(
    worker, backend, tokenizer
):
    token = max(tokenizer.get_vocab().items(), key=lambda item: len(item[0]))[1]
    text = tokenizer.decode([token]).encode()
    count = (16 << 10) // len(text) + 10
    names = ["generation_tokens_total", "prompt_tokens_total", "time_to_first_token_seconds_count"]
    before = [metric(worker, f"vllm:{name}") for name in names]

    def counted():
        return [metric(worker, f"vllm:{name}") - old for name, old in zip(names, before, strict=True)]

    request = encode("PredictOptions", Prompt="Hi", Tokens=count, LogitBias=json.dumps({token: 100}))
    with http2.Connection(backend.address, window=0) as connection:
        connection.call("PredictStream", http2.message(request))
        wait_until(lambda: counted()[0], "the job to start")
        wait_until_idle(worker)
        assert counted()[0] < count
        connection.open_window()
        body, status = connection.read_answer()
    replies = [TYPES["Reply"].FromString(payload) for payload in http2.split_messages(body)]
    assert [(reply.tokens, reply.message) for reply in replies] == [(n + 1, text) for n in range(count)]
    assert (status, counted()) == (0, [count, 1, 1])


def test_a_thousand_streams_are_open_at_once(worker, backend):
    def jobs():
        return metric(worker, "vllm:num_requests_running") + metric(worker, "vllm:num_requests_waiting")

    calls = [backend.stream(**ENDLESS | {"Prompt": "Hi"}) for _ in range(1000)]
    wait_until(lambda: jobs() >= 1000, "all the jobs to be in the worker")
    assert backend.health().message == b"OK"
    assert all(call.cancel() for call in calls)
    wait_until(lambda: jobs() == 0, "all the jobs to be gone")


def test_calls_past_the_limit_are_refused_until_others_end(backend):
    def health():
        try:
            return backend.health().message.decode()
        except grpc.RpcError as error:
            return error.details()

    with ExitStack() as connections:
        for _ in range(5):  # four would do, but a call of health() may have one of them refused
            connection = connections.enter_context(http2.Connection(backend.address))
            for stream in range(1, 2048, 2):
                connection.begin_call(stream, "Predict")
        wait_until(lambda: "at most 4096 calls" in health(), "a refusal")
    wait_until(lambda: health() == "OK", "room")


def test_the_api_key_guards_all_but_health(launch):
    worker = launch("--api-key", "other,key", grpc=0, api_key="hunter2")
    for metadata in [(), [("authorization", "Bearer hunter3")], [("authorization", "Bearer hunter")]]:
        with backend_of(worker, metadata) as backend:
            assert backend.health().message == b"OK"
            assert refusal(backend.load, Model="/missing")[0] == Code.UNAUTHENTICATED
    for key in ["hunter2", "other,key"]:
        with backend_of(worker, [("authorization", f"Bearer {key}")]) as backend:
            assert refusal(backend.predict, Prompt="Hi")[0] == Code.FAILED_PRECONDITION
    assert worker.stop() == 0


def test_a_worker_started_as_localai_does_loads_its_model_after_any_failures(launch, model_dir):
    worker = launch(addr="127.0.0.1:0")
    with backend_of(worker) as backend:
        assert backend.health().message == b"OK"
        assert refusal(backend.predict, Prompt="Hi")[0] == Code.FAILED_PRECONDITION
        for fields, complaint in [
            ({"Model": ""}, "give Model"),
            ({"Model": "/missing/é"}, "/missing/é"),
            ({"Quantization": "awq"}, "--quantization awq needs a checkpoint"),
            ({"TensorParallelSize": 2}, "--tensor-parallel-size"),
            ({"GPUMemoryUtilization": 2}, "--gpu-memory-utilization must be"),
            ({"LoraScale": 0.5}, "LoraScale is not supported"),
            ({"MaxModelLen": 9000}, "at most 8192"),
        ]:
            result = backend.load(**{"Model": str(model_dir)} | fields)
            assert (result.success, complaint in result.message) == (False, True), result.message
        assert "ready" not in worker.log

        options = {"Model": "smol", "ModelFile": str(model_dir), "MaxModelLen": 256, "ContextSize": 4096}
        options |= {"GPUMemoryUtilization": 0.9, "TrustRemoteCode": True, "EnforceEager": True}
        assert backend.load(**options).success
        assert "ready" in worker.log
        assert backend.predict(Prompt="Hi", Tokens=2).tokens == 2
        assert "256" in refusal(backend.predict, Prompt="Hi " * 300)[1]

        assert backend.load(**options).success
        assert "another --max-model-len" in backend.load(**options | {"MaxModelLen": 128}).message
        assert not backend.load(Model="/other").success

        call = backend.stream(Prompt="Hi", Tokens=12, IgnoreEOS=True)
        next(call)
        worker.signal(signal.SIGTERM)
        assert list(call)[-1].tokens == 12
        assert worker.wait() == 0, worker.log


def test_it_answers_and_stops_while_a_load_hangs(build, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub, ThreadPoolExecutor() as pool:
        hub.settimeout(PATIENCE_S)
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        command = [build / "sluice-worker", *flags(grpc=0, download_dir=tmp_path)]
        worker = Worker(command, tmp_path / "worker.log", variables | {"no_proxy": "*"})
        try:
            with backend_of(worker) as backend:
                load = pool.submit(refusal, backend.load, Model="some/model")
                with hub.accept()[0]:
                    assert backend.health().message == b"OK"
                    assert "being loaded" in backend.load(Model="some/model").message
                    assert worker.stop() == 0
                assert load.result()[0] == Code.UNAVAILABLE
        finally:
            worker.kill()


def test_a_port_that_is_taken_is_named_before_any_load(launch, backend):
    worker = launch(model="/missing", grpc=backend.address)
    assert worker.wait() == 1
    assert "--grpc: Address" in worker.log
