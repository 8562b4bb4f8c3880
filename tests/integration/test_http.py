"""The OpenAI API. Every test that takes `site` runs on a worker's own port and through a gateway."""

import json
import resource
from contextlib import ExitStack

import openai
import pytest

from support.jobs import STORY, chat, endless, forced, greedy, sampled
from support.stack import MODEL_NAME
from support.web import (
    events,
    read_answer,
    request_bytes,
    streamed_tokens,
    worker_and_gateway,
)

# The package marks its completions API as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SEQUENCES = 64
RIVER = "Name a river."
CHAT = {"model": MODEL_NAME, "messages": [{"role": "user", "content": RIVER}], "temperature": 0}
COMPLETION = {"model": MODEL_NAME, "prompt": STORY, "temperature": 0, "max_tokens": 4}
RESPONSE = {"model": MODEL_NAME, "input": RIVER, "temperature": 0}


@pytest.fixture(scope="module")
def fleet(build, model_dir, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    with worker_and_gateway(build, model_dir, kafka, folder, max_num_seqs=SEQUENCES) as stack:
        yield stack


@pytest.fixture(params=["worker", "gateway"])
def site(fleet, request):
    return getattr(fleet, request.param)


@pytest.fixture(scope="module")
def river(fleet):
    """The first six tokens of the answer, over Kafka."""
    return fleet.client.run(chat(RIVER, 6))


def wait_for_idle_engine(fleet):
    fleet.worker.wait_for_gauge("vllm:num_requests_running", 0)
    fleet.worker.wait_for_gauge("vllm:num_requests_waiting", 0)


def test_a_job_has_the_same_tokens_through_every_transport(fleet):
    job = sampled(8, seed=7, n=2, top_k=40, repetition_penalty=1.2, id="same")
    expected = [fleet.client.run(job).choice(i).token_ids for i in range(2)]
    assert expected[0] != expected[1]
    for site in (fleet.worker, fleet.gateway):
        _, whole = site.post("/v1/completions", job | {"return_token_ids": True})
        assert [choice["token_ids"] for choice in whole["choices"]] == expected
        with site.begin(job) as connection:
            chunks = list(events(read_answer(connection)))
        assert [streamed_tokens(chunks, i) for i in range(2)] == expected


def test_a_whole_chat(site, river):
    answer = site.openai.chat.completions.create(**CHAT, max_tokens=6, logprobs=True, top_logprobs=2)
    (choice,) = answer.choices
    assert (answer.model, choice.message.content, choice.finish_reason) == (MODEL_NAME, river.text, "length")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (river.usage["prompt_tokens"], 6)
    assert "".join(entry.token for entry in choice.logprobs.content) == river.text
    assert all(entry.logprob == entry.top_logprobs[0].logprob < 0 for entry in choice.logprobs.content)


def test_a_streamed_chat_ends_with_usage_when_asked(site, river):
    create = site.openai.chat.completions.create
    *chunks, last = create(**CHAT, max_tokens=6, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == river.text
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], river.usage["prompt_tokens"] + 6)
    assert len({chunk.id for chunk in [*chunks, last]}) == 1
    assert all(chunk.choices and not chunk.usage for chunk in create(**CHAT, max_tokens=2, stream=True))


def test_a_list_of_prompts_gives_n_choices_for_each_in_order(site, fleet, tokenizer):
    prompts = [STORY, "1, 2, 3,"]
    alone = fleet.client.run_all([greedy(4, prompt) for prompt in prompts])
    for listed in (prompts, [tokenizer.encode(prompt).ids for prompt in prompts]):
        answer = site.openai.completions.create(**COMPLETION | {"prompt": listed, "n": 2})
        assert [(c.index, c.text) for c in answer.choices] == [(i, alone[i // 2].text) for i in range(4)]
        assert answer.usage.prompt_tokens == sum(stream.usage["prompt_tokens"] for stream in alone)
        assert answer.usage.completion_tokens == 16


def test_completions_have_legacy_logprobs_whole_and_streamed(site):
    (choice,) = site.openai.completions.create(**COMPLETION, logprobs=2).choices
    logprobs = choice.logprobs
    assert "".join(logprobs.tokens) == choice.text
    assert logprobs.text_offset == [len("".join(logprobs.tokens[:i])) for i in range(4)]
    for token, logprob, top in zip(
        logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True
    ):
        assert len(top) == 2 and top[token] == logprob == max(top.values())
    with site.begin(COMPLETION | {"logprobs": 2}) as connection:
        parts = [chunk["choices"][0]["logprobs"] for chunk in events(read_answer(connection))]
    assert {key: [item for part in parts for item in part[key]] for key in parts[0]} == logprobs.model_dump()


def test_a_stop_string_and_a_misspelt_field_show(site):
    job = forced(504, stop="TheThe", temperatur=1)
    _, answer = site.post("/v1/completions", job)
    (choice,) = answer["choices"]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == ("", "stop", "TheThe")
    assert 'did you mean "temperature"' in answer["warnings"][0]


def test_a_response_takes_its_own_output_back(site, fleet, river):
    first = site.openai.responses.create(**RESPONSE, max_output_tokens=6, metadata={"a": "b"})
    assert (first.output_text, first.status, first.metadata) == (river.text, "incomplete", {"a": "b"})
    assert (first.incomplete_details.reason, first.usage.output_tokens) == ("max_output_tokens", 6)

    turns = [{"role": "user", "content": [{"type": "input_text", "text": RIVER}]}, *first.output]
    more = {"role": "user", "content": "Another."}
    second = site.openai.responses.create(
        **RESPONSE | {"input": [*turns, more]}, instructions="Be brief.", max_output_tokens=4
    )
    messages = [*CHAT["messages"], {"role": "assistant", "content": river.text}, more]
    expected = fleet.client.run(chat("", 4, messages=messages, system="Be brief."))
    assert (second.output_text, second.usage.input_tokens) == (expected.text, expected.usage["prompt_tokens"])


@pytest.mark.parametrize("stop, status", [(False, "incomplete"), (True, "completed")])
def test_the_responses_stream_helper_runs_to_the_end(site, river, stop, status):
    extra = {"stop_token_ids": river.token_ids[-1:]} if stop else {}
    with site.openai.responses.stream(**RESPONSE, max_output_tokens=6, extra_body=extra) as stream:
        seen = list(stream)
        final = stream.get_final_response() if stop else seen[-1].response
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in seen)) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", status),
    ]
    assert all(event.output_index == 0 for event in seen[2:-1])
    assert all(event.content_index == 0 for event in seen[3:-2])
    assert "".join(event.delta for event in seen if event.type.endswith("delta")) == final.output_text
    assert final.status == status and final.output_text and river.text.startswith(final.output_text)


def test_generate_has_its_own_defaults_and_error(site, fleet):
    job = {"prompt": STORY, "seed": 3, "ignore_eos": True}
    expected = fleet.client.run(job | {"temperature": 0.7, "max_tokens": 50})
    assert site.post("/generate", job) == (200, {"text": expected.text})
    assert site.post("/generate", forced(504, None, max_new_tokens=2)) == (200, {"text": "TheThe"})
    for body in ({}, {"prompt": ""}):
        assert site.post("/generate", body) == (400, {"error": "Prompt is required"})


def test_models_and_health(site):
    assert [model.id for model in site.openai.models.list()] == [MODEL_NAME]
    assert site.openai.models.retrieve(MODEL_NAME).id == MODEL_NAME
    with pytest.raises(openai.NotFoundError, match="other/model"):
        site.openai.models.retrieve("other/model")
    assert site.get("/health") == site.get("/ready?full") == (200, {"status": "ok"})


def test_tokenizing_goes_past_the_context_and_back(site, tokenizer, river):
    text = "naïve 🦊 <|im_end|> " * 2000
    ids = tokenizer.encode(text).ids
    assert len(ids) > 8192
    counted = {"count": len(ids), "max_model_len": 8192, "tokens": ids}
    assert site.post("/tokenize", {"prompt": text}) == (200, counted)
    assert site.post("/detokenize", {"tokens": ids}) == (200, {"prompt": text})
    assert site.post("/detokenize", {"tokens": []}) == (200, {"prompt": ""})
    assert site.post("/tokenize", CHAT | {"stream": True, "n": 2})[1]["count"] == river.usage["prompt_tokens"]
    assert "0 to 49151" in site.post("/detokenize", {"tokens": [49152]})[1]["error"]["message"]
    assert site.post("/tokenize", {"prompt": "a", "model": "other"})[0] == 404


def test_a_rendered_request_gives_the_same_answer(site, tokenizer):
    body = CHAT | {"temperature": 1, "top_k": 5, "seed": 3, "n": 2, "max_tokens": 4, "stop": "z"}
    status, rendered = site.post("/v1/chat/completions/render", body | {"stream": True, "cache_salt": "a"})
    assert (status, rendered["model"], rendered["stream"], rendered["cache_salt"]) == (
        200,
        MODEL_NAME,
        True,
        "a",
    )
    _, direct = site.post("/v1/chat/completions", body)
    _, again = site.post("/v1/completions", {"prompt": rendered["token_ids"]} | rendered["sampling_params"])
    assert [c["text"] for c in again["choices"]] == [c["message"]["content"] for c in direct["choices"]]

    for prompts in (STORY, [STORY, "1, 2, 3,"]):
        _, listed = site.post("/v1/completions/render", COMPLETION | {"prompt": prompts, "n": 2})
        expected = [tokenizer.encode(each).ids for each in ([prompts] if prompts is STORY else prompts)]
        assert [each["token_ids"] for each in listed] == expected
        assert len({each["request_id"] for each in listed}) == len(expected)
    assert site.post("/v1/chat/completions/render", CHAT | {"top_p": 2})[0] == 400
    assert site.post("/v1/completions/render", {"prompt": [504] * 9000})[0] == 400


NESTED = json.loads("[" * 70 + "]" * 70)
MISTAKES = [
    ("/v1/chat/completions", CHAT | {"top_p": 2}, 400, "invalid_request", "top_p must be"),
    ("/v1/chat/completions", CHAT | {"model": "other"}, 404, "model_not_found", MODEL_NAME),
    ("/v1/chat/completions", CHAT | {"min_tokens": 9000}, 400, "context_length_exceeded", "8192"),
    ("/v1/chat/completions", CHAT | {"metadata": {"a": NESTED}}, 400, "invalid_request", "64"),
    ("/v1/chat/completions", COMPLETION, 400, "invalid_request", "messages is required"),
    ("/v1/completions", CHAT, 400, "invalid_request", "prompt is required"),
    ("/v1/completions", COMPLETION | {"deadline": 1}, 504, "deadline_exceeded", "deadline"),
    ("/v1/completions", COMPLETION | {"prompt": [{}, {}]}, 400, "invalid_request", "prompt["),
    ("/v1/completions", COMPLETION | {"prompt": ["a"] * 1025}, 400, "invalid_request", "limit is 1024"),
    (
        "/v1/completions",
        COMPLETION | {"stream_options": {"include_usage": 1}},
        400,
        "invalid_request",
        "usage",
    ),
    ("/v1/responses", {}, 400, "invalid_request", "input is required"),
    (
        "/v1/responses",
        RESPONSE | {"previous_response_id": "r"},
        400,
        "invalid_request",
        "previous_response_id",
    ),
    ("/v1/responses", RESPONSE | {"background": True}, 400, "invalid_request", "background"),
    ("/v1/responses", RESPONSE | {"max_output_tokens": 0}, 400, "invalid_request", "max_output_tokens"),
    ("/v1/responses", RESPONSE | {"tools": [{"type": "function"}]}, 400, "invalid_request", "tools"),
    (
        "/v1/responses",
        RESPONSE | {"text": {"format": {"type": "xml"}}},
        400,
        "invalid_request",
        "format",
    ),
    ("/v1/responses", {"input": [{"type": "item_reference"}]}, 400, "invalid_request", "input[0]"),
    ("/chat/completions", CHAT, 404, "unknown_url", "ends in /v1"),
    ("/health", {}, 405, "method_not_allowed", "GET"),
]


@pytest.mark.parametrize("stream", [False, True])
def test_a_mistake_gets_its_status_even_in_a_stream(site, stream):
    for path, body, status, code, words in MISTAKES:
        got, answer = site.post(path, body | {"stream": stream})
        assert (got, answer["error"]["code"]) == (status, code), answer
        assert words in answer["error"]["message"]


def test_an_unknown_route_blames_the_base_url_only_where_that_is_wrong(site):
    for path, advice in [
        ("/v1/audio/speech", ""),
        ("/nowhere", ""),
        ("/models", "; an OpenAI client's base URL ends in /v1"),
        ("/v1/v1/completions", "; leave /v1 out of this client's base URL"),
    ]:
        status, body = site.post(path, {})
        assert (status, body["error"]["message"]) == (404, f"this server has no route {path}{advice}")


def test_what_is_no_json_object_or_too_large_is_refused(site):
    for body in (b"", b"[]", b'{"prompt": "\xff"}', b'{"prompt": ' + b"[" * 100_000):
        assert site.post("/v1/completions", body)[0] == 400
    status, answer = site.post("/v1/completions", b" " * 8_000_001)
    assert status == 413 and "limit is 8000000" in answer["error"]["message"]
    assert site.send(b"POST /generate HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\n")[0] == 413
    assert site.send(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 66_000 + b"\r\n\r\n")[0] == 400
    assert site.send(b"nonsense\r\n\r\n")[0] == 400


def test_the_largest_body_reaches_a_worker(site):
    body = json.dumps(forced(504, 1, user="")).encode()
    padded = body.replace(b'"user": "', b'"user": "' + b"a" * (8_000_000 - len(body)))
    assert site.post("/v1/completions", padded)[1]["choices"][0]["text"] == "The"


def test_a_client_cannot_send_its_stream_elsewhere(site):
    job = forced(504, 1, id="mine", reply_topic="elsewhere", reply_partition=99)
    assert site.post("/v1/completions", job)[1]["choices"][0]["text"] == "The"


def test_a_request_id_comes_back_or_is_made(site, fleet):
    create = site.openai.completions.create
    assert create(**COMPLETION, extra_headers={"x-request-id": "mine-1"})._request_id == "mine-1"
    assert create(**COMPLETION)._request_id != create(**COMPLETION)._request_id
    if site is fleet.gateway:
        assert [("x-request-id", b"mine-1")] in [m.headers() for m in fleet.client.messages("requests")]


def test_one_connection_takes_pipelined_chunked_and_old_requests(site):
    job = json.dumps(forced(504, 2, stream=True)).encode()
    chunked = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
    old = request_bytes("/v1/completions", job, "1.0", Connection="keep-alive")
    sent = (
        request_bytes("/v1/completions", job) + b"HEAD /health HTTP/1.1\r\n\r\n" + chunked % (len(job), job)
    )
    with site.connect(sent + old) as connection, connection.makefile("rb") as file:
        answers = file.read()
    assert (answers.count(b" 200 OK\r\n"), answers.count(b"data: [DONE]")) == (4, 3)
    assert b'"status"' not in answers and b"Content-Length: 0" not in answers.split(b"HTTP/1.0")[1]


def test_a_deadline_in_mid_stream_raises_in_the_client(site, fleet):
    options = {"stream": True, "extra_body": {"ignore_eos": True, "timeout": 0.5}}
    with pytest.raises(openai.APIError, match="deadline"):
        list(site.openai.chat.completions.create(**CHAT, **options))
    with pytest.raises(openai.APIError, match="deadline"):
        list(site.openai.responses.create(**RESPONSE, **options))
    wait_for_idle_engine(fleet)


def test_a_deadline_is_not_blamed_on_one_prompt(site):
    with pytest.raises(openai.APIStatusError) as raised:
        site.openai.completions.create(**COMPLETION | {"prompt": [STORY, STORY]}, extra_body={"deadline": 1})
    assert raised.value.body["message"] == "the job was not finished by its deadline"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_job(site, fleet, stream):
    with site.connect(request_bytes("/v1/completions", endless(stream=stream))):
        fleet.worker.wait_for_gauge("vllm:num_requests_running", 1)
    site.wait_for_gauge("sluice_http_jobs", 0)
    wait_for_idle_engine(fleet)


def test_a_large_pipelined_request_is_served_and_hides_no_leaving(fleet):
    site = fleet.worker
    large = request_bytes("/generate", forced(504, 1, user="a" * 1_000_000), Connection="close")
    with (
        site.connect(request_bytes("/generate", forced(504, 2)) + large) as both,
        both.makefile("rb") as file,
    ):
        assert file.read().count(b" 200 OK\r\n") == 2
    with site.connect(request_bytes("/generate", endless()) + large):
        site.wait_for_gauge("sluice_http_jobs", 1)
    site.wait_for_gauge("sluice_http_jobs", 0)
    with site.connect(request_bytes("/generate", endless())) as greedy_client, pytest.raises(ConnectionError):
        greedy_client.sendall(large * 64)
    site.wait_for_gauge("sluice_http_jobs", 0)


def test_a_slow_reader_pauses_its_job_and_loses_nothing(fleet):
    site = fleet.worker
    job = chat(RIVER, 40, temperature=1, ignore_eos=True, seed=5, n=12, top_logprobs=20)
    with site.begin(job, "/v1/chat/completions", receive_bytes=4096) as connection:
        site.wait_for_gauge("sluice_http_paused_streams", 1)
        wait_for_idle_engine(fleet)
        _, whole = site.post("/v1/chat/completions", job | {"return_token_ids": True})
        assert site.gauge("sluice_http_paused_streams") == 1
        chunks = list(events(read_answer(connection)))
    assert [streamed_tokens(chunks, i) for i in range(12)] == [c["token_ids"] for c in whole["choices"]]
    assert site.gauge("sluice_http_paused_streams") == 0


def test_a_thousand_streams_are_open_at_once(site, fleet):
    """Jobs that fill the engine keep them from ending before all are open. Choices would make way."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as opened:
        with site.connect(request_bytes("/v1/completions", endless(prompt=[STORY] * SEQUENCES))):
            fleet.worker.wait_for_gauge("vllm:num_requests_running", SEQUENCES)
            jobs = [forced(1000 + i, 1, prompt=[504]) for i in range(1000)]
            connections = [opened.enter_context(site.begin(job)) for job in jobs]
            site.wait_for_gauge("sluice_http_jobs", SEQUENCES + 1000)
        answers = [streamed_tokens(events(read_answer(connection))) for connection in connections]
    assert answers == [[1000 + i] for i in range(1000)]
