"""Anthropic's Messages API through its own package, on a worker's port and through a gateway."""

import json

import pytest

from support.stack import MODEL_NAME
from support.toy import CALL, CONTEXT, OTHER_CALLS, in_turn, job_of, saying
from support.web import events, read_answer, request_bytes

QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
GREEDY = {"temperature": 0}
ASKED = {"model": MODEL_NAME, "max_tokens": 6, "messages": [QUESTION], "extra_body": GREEDY}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Zürich"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "Today's weather", "input_schema": SCHEMA}
FUNCTION = {"name": "weather", "description": "Today's weather", "parameters": SCHEMA}
FORMAT = {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}
CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def anthropic(offline):
    import anthropic

    return anthropic


@pytest.fixture
def api(anthropic, toy_site):
    options = {"max_retries": 0, "timeout": toy_site.openai.timeout, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=toy_site.url, api_key="none", **options) as client:
        yield client


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def both_ways(api, **asked):
    """The whole message, once its stream has been seen to add up to the same."""
    whole = api.messages.create(**asked)
    with api.messages.stream(**asked) as stream:
        opening = next(stream).message.usage.model_copy()
        streamed = stream.get_final_message()
    assert opening.input_tokens + opening.cache_read_input_tokens == prompt_tokens(whole)
    if whole.content:
        assert opening.cache_read_input_tokens == streamed.usage.cache_read_input_tokens

    def said(message):
        blocks = [block.model_dump(exclude_none=True, exclude={"parsed_output"}) for block in message.content]
        counts = (prompt_tokens(message), message.usage.output_tokens)
        return blocks, message.stop_reason, message.stop_sequence, counts

    assert said(streamed) == said(whole)
    return whole


def assert_is_chat(message, site, messages, **fields):
    body = {"messages": messages, "max_tokens": 6} | GREEDY | fields
    _, chat = site.post("/v1/chat/completions", body)
    assert message.content[0].text == chat["choices"][0]["message"]["content"]
    assert prompt_tokens(message) == chat["usage"]["prompt_tokens"]


def test_a_message_is_the_chat_that_it_stands_for(api, toy_site):
    rules = f"Be brief on port {toy_site.port}. " * 8
    asked = ASKED | {
        "system": [text("You are a guide."), text(rules) | CACHED],
        "messages": [QUESTION, {"role": "user", "content": [text("And"), text("tomorrow?")]}],
    }
    first = both_ways(api, **asked)
    assert (first.stop_reason, first.model, first.usage.output_tokens) == ("max_tokens", MODEL_NAME, 6)
    assert first.id.startswith("msg_") and first._request_id.startswith("req_")
    question = QUESTION | {"content": QUESTION["content"] + "\nAnd\ntomorrow?"}
    assert_is_chat(first, toy_site, [{"role": "system", "content": f"You are a guide.\n{rules}"}, question])
    again = api.messages.create(**asked).usage
    assert again.cache_read_input_tokens >= 64 > first.usage.cache_read_input_tokens
    assert again.input_tokens < first.usage.input_tokens


def test_a_stream_has_the_documented_events(toy_site, thinks):
    body = {"messages": [QUESTION], "tools": [WEATHER], "stream": True} | GREEDY | thinks
    body["tool_choice"] = {"type": "tool", "name": "weather"}
    with toy_site.connect(request_bytes("/v1/messages", body)) as connection:
        seen = list(events(read_answer(connection)))
    steps = [(e.get("delta", {}).get("type", e["type"]), e.get("index")) for e in seen]
    assert list(dict.fromkeys(steps)) == [
        ("message_start", None),
        *[(step, 0) for step in ("content_block_start", "thinking_delta", "signature_delta")],
        ("content_block_stop", 0),
        *[(step, 1) for step in ("content_block_start", "input_json_delta", "content_block_stop")],
        ("message_delta", None),
        ("message_stop", None),
    ]


def test_each_way_to_end_has_its_reason(api, toy_tokenizer):
    dogs = GREEDY | {"logit_bias": {str(toy_tokenizer.token_to_id("dog")): 100}}
    stopped = both_ways(api, **ASKED | {"extra_body": dogs}, stop_sequences=["cat", "gd"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (
        "do",
        "stop_sequence",
        "gd",
    )
    ended = both_ways(api, **ASKED | {"extra_body": saying("Sunny"), "max_tokens": 20})
    assert (ended.content[0].text, ended.stop_reason, ended.stop_sequence) == ("Sunny", "end_turn", None)
    long = [{"role": "user", "content": "dog" * (CONTEXT - 20)}]
    full = both_ways(api, **ASKED | {"extra_body": dogs, "max_tokens": 32000, "messages": long})
    assert full.stop_reason == "model_context_window_exceeded"


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_a_round_trip_with_thinking_and_a_tool(api, toy_site, thinks, choice):
    asked = ASKED | {"tools": [WEATHER], "max_tokens": 200, "extra_body": GREEDY | thinks | {"seed": 1}}
    thinking = {"type": "enabled", "budget_tokens": 1024}
    first = both_ways(
        api, **asked, thinking=thinking, tool_choice=choice | {"disable_parallel_tool_use": True}
    )
    thought, call = first.content
    assert (thought.thinking, first.usage.output_tokens_details.thinking_tokens) == ("dog", 2)
    assert (first.stop_reason, call.name) == ("tool_use", "weather")
    assert call.input["city"] in ("Paris", "Zürich") and thought.signature

    result = {"type": "tool_result", "tool_use_id": call.id, "content": [text("Sunny")]}
    turns = [QUESTION, first.to_param(), {"role": "user", "content": [result, text("Thanks")]}]
    second = api.messages.create(**ASKED | {"messages": turns}, tools=[WEATHER], tool_choice={"type": "none"})
    function = {"name": "weather", "arguments": json.dumps(call.input)}
    messages = [
        QUESTION,
        {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny"},
        {"role": "user", "content": "Thanks"},
    ]
    tools = [{"type": "function", "function": FUNCTION}]
    assert_is_chat(second, toy_site, messages, tools=tools, tool_choice="none")


@pytest.mark.parametrize("display, shown", [("omitted", ""), ("summarized", "dog")])
def test_thinking_comes_back_once_whether_it_was_shown_or_not(api, toy_fleet, thinks, display, shown):
    asked = ASKED | {"extra_body": GREEDY | thinks}
    first = both_ways(api, **asked, thinking={"type": "adaptive", "display": display})
    assert (first.content[0].thinking, first.usage.output_tokens_details.thinking_tokens) == (shown, 2)
    turns = [QUESTION, first.model_dump(include={"role", "content"}), QUESTION]
    _, second = toy_fleet.gateway.post("/v1/messages", {"messages": turns, "max_tokens": 1})
    assert job_of(toy_fleet, second["id"])["messages"][1]["reasoning_content"] == "dog"


def test_text_and_calls_are_blocks_of_their_own(api, toy_tokenizer):
    says = GREEDY | in_turn(toy_tokenizer, "dog", CALL, OTHER_CALLS["close"])
    asked = ASKED | {"tools": [WEATHER, WEATHER | {"name": "close"}], "max_tokens": 3}
    said, *calls = both_ways(api, **asked | {"extra_body": says | {"seed": 1}}).content
    assert said.text == "dog"
    assert [call.input for call in calls] == [{"city": "Paris", "days": 2}, {"input": 'a\n"b"'}]
    assert calls[0].id != calls[1].id


def test_a_call_that_is_cut_off_has_no_input_and_says_so(api):
    tool = {"name": "f", "input_schema": {"properties": {"a": {"const": "b" * 999}}, "required": ["a"]}}
    message = api.messages.create(**ASKED | {"max_tokens": 60}, tools=[tool], tool_choice={"type": "any"})
    assert (message.stop_reason, message.content[0].input) == ("max_tokens", {})
    assert "is no JSON object: {" in message.warnings[0]


def test_a_last_turn_of_the_assistant_is_continued(api, toy_site):
    begun = [QUESTION, {"role": "assistant", "content": [text("It is")]}]
    message = both_ways(api, **ASKED | {"messages": begun})
    prompt = f"<|im_start|>user\n{QUESTION['content']}<|im_end|>\n<|im_start|>assistant\nIt is"
    _, completion = toy_site.post("/v1/completions", {"prompt": prompt, "max_tokens": 6} | GREEDY)
    assert message.content[0].text == completion["choices"][0]["text"]
    empty = api.messages.create(**ASKED | {"messages": [QUESTION, {"role": "assistant", "content": ""}]})
    assert empty.content == api.messages.create(**ASKED).content != message.content


def test_tokens_are_counted_and_cached_without_an_answer(anthropic, api, toy_site):
    asked = {"model": MODEL_NAME, "messages": [QUESTION], "system": str(toy_site.port), "tools": [WEATHER]}
    count = api.messages.count_tokens(**asked).input_tokens
    warming = both_ways(api, **asked, max_tokens=0)
    assert (warming.content, warming.stop_reason, warming.usage.output_tokens) == ([], "max_tokens", 0)
    usage = api.messages.create(**asked, max_tokens=1).usage
    assert usage.input_tokens + usage.cache_read_input_tokens == count > 4 * usage.input_tokens
    too_long = [{"role": "user", "content": "dog" * 2 * CONTEXT}]
    assert api.beta.messages.count_tokens(**asked | {"messages": too_long}).input_tokens > 2 * CONTEXT
    with pytest.raises(anthropic.BadRequestError, match="role must be"):
        api.messages.count_tokens(**asked | {"messages": [{"role": "robot", "content": "a"}]})


def test_a_count_of_tokens_is_no_answer_in_the_metrics(api, toy_fleet):
    def answers():
        return toy_fleet.worker.gauge("vllm:e2e_request_latency_seconds_count")

    before = answers()
    api.messages.count_tokens(model=MODEL_NAME, messages=[QUESTION])
    api.messages.create(**ASKED)
    assert answers() == before + 1


def test_a_format_is_enforced(api):
    message = api.messages.create(**ASKED | FORMAT | {"max_tokens": 100})
    assert json.loads(message.content[0].text)["city"] in ("Paris", "Zürich")


@pytest.mark.parametrize(
    "fields, variables, force_think",
    [
        ({}, {"enable_thinking": False}, None),
        ({"thinking": {"type": "disabled"}}, {"enable_thinking": False}, False),
        ({"force_think": True}, {"enable_thinking": True}, True),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"enable_thinking": True}, None),
        (
            {"thinking": {"type": "adaptive"}, "chat_template_kwargs": {"a": 1}},
            {"enable_thinking": True, "a": 1},
            None,
        ),
    ],
)
def test_thinking_is_off_unless_asked_for(toy_fleet, fields, variables, force_think):
    _, message = toy_fleet.gateway.post("/v1/messages", {"messages": [QUESTION], "max_tokens": 1} | fields)
    job = job_of(toy_fleet, message["id"])
    assert (job["chat_template_kwargs"], job.get("force_think")) == (variables, force_think)


def test_every_block_of_text_reaches_the_model(toy_fleet):
    document = {"type": "document", "title": "A", "context": "B", "source": {"type": "text", "data": "C"}}
    pages = {"type": "document", "source": {"type": "content", "content": [text("D")]}}
    found = {"type": "search_result", "title": "E", "source": "F", "content": [text('"G"\n')]}
    thoughts = [{"type": "redacted_thinking", "data": "x"}, {"type": "thinking", "thinking": "H"}]
    calls = [{"type": "tool_use", "id": id, "name": "weather", "input": {}} for id in "ab"]
    reference = {"type": "tool_reference", "tool_name": "added"}
    changes = [
        {
            "type": "tool_addition",
            "tool": {"type": "tool_definition", "definition": WEATHER | {"name": "added"}},
        },
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "removed"}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [reference], "is_error": True},
        {"type": "tool_result", "tool_use_id": "b"},
    ]
    turns = [
        {"role": "user", "content": [document, pages, found]},
        {"role": "system", "content": "Stale", "clear_at": "next_user_message"},
        {"role": "assistant", "content": [*thoughts, text("I"), *calls]},
        {"role": "user", "content": results},
        {"role": "system", "content": [text("J"), *changes], "clear_at": "next_user_message"},
    ]
    body = {"messages": turns, "max_tokens": 1, "tools": [WEATHER, WEATHER | {"name": "removed"}]}
    job = job_of(toy_fleet, toy_fleet.gateway.post("/v1/messages", body)[1]["id"])
    written = [{"id": id, "function": {"name": "weather", "arguments": {}}} for id in "ab"]
    assert job["messages"] == [
        {"role": "user", "content": 'A\nB\nC\nD\nE\nF\n"G"\n'},
        {"role": "assistant", "content": "I", "reasoning_content": "H", "tool_calls": written},
        {"role": "tool", "tool_call_id": "a", "content": "Error:\nadded"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "system", "content": "J"},
    ]
    assert [tool["function"] for tool in job["tools"]] == [FUNCTION, FUNCTION | {"name": "added"}]


def test_a_request_in_the_shape_of_claude_codes(api, toy_site):
    """As version 2.1 sends it, to /v1/messages?beta=true."""
    schema = SCHEMA | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    asked = ASKED | {
        "betas": ["claude-code-20250219", "interleaved-thinking-2025-05-14"],
        "system": [text("x-anthropic-billing-header: cc_version=2.1.0;"), text("You write code.") | CACHED],
        "messages": [QUESTION, {"role": "system", "content": [text("The folder is empty.") | CACHED]}],
        "tools": [WEATHER | {"input_schema": schema, "defer_loading": True}],
        "metadata": {"user_id": '{"device_id": "a"}'},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    message = api.beta.messages.create(**asked)
    assert "warnings" not in message.model_extra
    systems = [{"role": "system", "content": words} for words in ("You write code.", "The folder is empty.")]
    tools = [{"type": "function", "function": FUNCTION | {"parameters": schema}}]
    assert_is_chat(message, toy_site, [systems[0], QUESTION, systems[1]], tools=tools)


def test_each_field_of_the_package_is_applied_harmless_warned_of_or_refused(anthropic, toy_fleet):
    applied = {"max_tokens", "messages", "model", "output_config", "stop_sequences", "system", "thinking"}
    applied |= {"tool_choice", "tools"}
    headers = {"betas", "user_profile_id", "workspace_id"}
    harmless = {
        "billing_policy": {"type": "any"},
        "cache_control": {"type": "ephemeral", "ttl": "1h"},
        "container": "a",
        "diagnostics": {"previous_message_id": "a"},
        "fallback_credit_token": "a",
        "fallbacks": [{"model": "a"}],
        "inference_geo": "us",
        "metadata": {"user_id": "a"},
        "service_tier": "standard_only",
        "speed": "fast",
    }
    warned = {
        "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
        "mcp_servers": [{"type": "url", "name": "a"}],
        "resumption": {"type": "enabled"},
        "server_timeout_minutes": 20,
    }
    refused = {"compaction": {"type": "summarize"}, "thread": {"type": "create"}}
    from anthropic.types.beta.message_create_params import MessageCreateParamsBase

    assert {*applied, *headers, *harmless, *warned, *refused} == set(MessageCreateParamsBase.__annotations__)

    def ask(fields):
        return toy_fleet.worker.post(
            "/v1/messages", {"messages": [QUESTION], "max_tokens": 4} | GREEDY | fields
        )

    plain, same = ask({})[1], ask(harmless)[1]
    assert (same["content"], same.get("warnings")) == (plain["content"], None)
    for name, value in (warned | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}).items():
        _, message = ask({name: value})
        [warning] = message["warnings"]
        assert message["content"] == plain["content"] and warning.startswith((name, "the tool of the type"))
    for name, value in refused.items():
        assert ask({name: value})[1]["error"]["message"].startswith(f"{name} is not supported")


def user_says(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def assistant_says(*blocks):
    return {"system": "a", "messages": [QUESTION, {"role": "assistant", "content": list(blocks)}]}


USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
MISTAKES = [
    (user_says(), "messages[0]: a user's content needs"),
    (user_says({"type": "tool_result", "tool_use_id": 7}), "content[0]: tool_use_id must be a string"),
    (assistant_says(USE | {"id": 7}), "messages[1]: content[0]: id must be a string"),
    (assistant_says(USE | {"input": []}), "messages[1]: content[0]: input must be an object"),
    (assistant_says(text("{")) | FORMAT, "cannot be prefilled"),
    ({"tools": [FUNCTION]}, "tools[0]: input_schema must be an object"),
    ({"messages": []}, "messages is required"),
    ({"messages": "Hi"}, "messages must be an array"),
    ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0]: role must be"),
    ({"messages": [7]}, "messages[0]: a message needs"),
    (user_says({"type": "image"}), 'messages[0]: content[0]: the type "image" is not supported'),
    (user_says({"type": "document", "source": {"type": "base64"}}), 'source: the type "base64"'),
    (user_says({"type": "text", "text": 7}), "content[0]: text must be a string"),
    (user_says("Hi"), "content[0]: it must be an object"),
    ({"system": 7}, "system must be"),
    ({"stop_sequences": "a"}, "stop_sequences must be"),
    ({"thinking": {"type": "deep"}}, "thinking.type must be"),
    ({"tools": [WEATHER | {"name": 'a"b'}]}, "tools[0]: function.name must be"),
    ({"tools": [WEATHER, WEATHER | {"description": "a"}]}, "tools[1]: an earlier tool"),
    ({"tools": [{"type": "function", "function": FUNCTION}]}, 'tools[0]: the type "function" is OpenAI'),
    ({"tool_choice": {"type": "tool"}}, "tool_choice.type must be"),
    ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "other"}}, "none of the tools"),
    ({"extra_body": {"n": 2}}, "n must be 1"),
    ({"extra_body": {"top_p": 2}}, "top_p must be"),
    ({"messages": [{"role": "user", "content": "dog" * CONTEXT}]}, "prompt is too long"),
]


@pytest.mark.parametrize("stream", [False, True])
def test_a_mistake_is_named_in_this_apis_shape(anthropic, api, stream):
    for fields, words in MISTAKES:
        with pytest.raises(anthropic.BadRequestError) as raised:
            api.messages.create(**ASKED | fields, stream=stream)
        body = anthropic.types.ErrorResponse.model_validate(raised.value.body)
        assert body.error.type == "invalid_request_error" and words in body.error.message
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        api.messages.create(**ASKED | {"model": "other"}, stream=stream)
