"""What agents send to OpenAI's Responses API. test_http.py and test_answers.py have its plain use."""

import openai
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from support.stack import MODEL_NAME
from support.toy import CONTEXT, OTHER_CALLS, in_turn, job_of

QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
ASKED = {"model": MODEL_NAME, "input": [QUESTION], "temperature": 0, "max_output_tokens": 4}
PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}}


def function(name, **fields):
    return {"type": "function", "name": name, "strict": False, "parameters": PARAMETERS} | fields


def message(role, *texts):
    parts = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "id": "msg_1", "role": role, "content": parts}


@pytest.fixture
def calling(toy_tokenizer):
    def fields(name):
        return {"extra_body": in_turn(toy_tokenizer, OTHER_CALLS[name]), "parallel_tool_calls": False}

    return fields


def both_ways(api, **asked):
    """The stream's events, once its items have been seen to be those of a whole response."""
    seen = list(api.responses.create(**asked, stream=True))
    items = [event.item for event in seen if event.type == "response.output_item.done"]
    assert items == seen[-1].response.output
    whole = api.responses.create(**asked)
    assert [item.model_dump(exclude={"id", "call_id"}) for item in whole.output] == [
        item.model_dump(exclude={"id", "call_id"}) for item in items
    ]
    return seen


AGENTS = {"type": "namespace", "name": "agents", "description": "Helpers."}
AGENTS["tools"] = [function("close", description="Ends one."), function("wait")]
# The shape of what Codex CLI 0.177 sends for a model that it does not know.
CODEX = {
    "model": MODEL_NAME,
    "input": [
        message("developer", "You write code."),
        message("developer", "These are your skills.", "These are your rights."),
        message("user", "The folder is empty."),
        message("user", "Say hello"),
    ],
    "tools": [function("close"), AGENTS, {"type": "web_search", "external_web_access": False}],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "a",
}


def test_a_round_trip_in_the_shape_of_codex_clis(toy_site, calling):
    api = toy_site.openai
    asked = CODEX | calling("agents.close")
    asked["extra_body"] |= {"client_metadata": {"turn_id": "a"}}
    last = both_ways(api, **asked)[-1]
    [call] = last.response.output
    assert (last.type, call.type) == ("response.completed", "function_call")
    assert (call.namespace, call.name, call.arguments) == ("agents", "close", r'{"input": "a\n\"b\""}')
    [warning] = last.response.warnings
    assert '"web_search" was dropped' in warning
    [plain] = api.responses.create(**CODEX | calling("close")).output
    assert (plain.namespace, plain.name) == (None, "close")

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Closed"}
    items = [*CODEX["input"], call, result]
    second = api.responses.create(**CODEX | ASKED | {"input": items})
    flat = {"name": "agents.close", "arguments": call.arguments}
    functions = [
        {"name": "close", "strict": False, "parameters": PARAMETERS},
        {
            "name": "agents.close",
            "description": "Helpers.\n\nEnds one.",
            "parameters": PARAMETERS,
            "strict": False,
        },
        {"name": "agents.wait", "parameters": PARAMETERS, "strict": False},
    ]
    chat = api.chat.completions.create(
        model=MODEL_NAME,
        messages=[
            *[{"role": m["role"], "content": "\n".join(p["text"] for p in m["content"])} for m in items[:4]],
            {"role": "assistant", "tool_calls": [{"id": call.call_id, "function": flat}]},
            {"role": "tool", "tool_call_id": call.call_id, "content": "Closed"},
        ],
        tools=[{"type": "function", "function": each} for each in functions],
        temperature=0,
        max_tokens=4,
    )
    assert second.output_text == chat.choices[0].message.content
    assert second.usage.input_tokens == chat.usage.prompt_tokens


def test_a_custom_tool_takes_and_gives_plain_text(toy_fleet, calling):
    api = toy_fleet.gateway.openai
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[a-z]+"}
    tools = [{"type": "custom", "name": "patch", "description": "Edits.", "format": grammar}]
    seen = both_ways(api, **ASKED | calling("patch"), tools=tools)
    [call] = seen[-1].response.output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", 'a\n"b"')
    assert [e.delta for e in seen if e.type == "response.custom_tool_call_input.delta"] == [call.input]
    assert "not enforced" in seen[-1].response.warnings[0]

    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
    job = job_of(toy_fleet, api.responses.create(**ASKED | {"input": [call, result]}, tools=tools).id)
    assert job["messages"][0]["tool_calls"][0]["function"] == {
        "name": "patch",
        "arguments": {"input": call.input},
    }
    assert job["messages"][1] == {"role": "tool", "tool_call_id": call.call_id, "content": "Done"}
    assert job["tools"][0]["function"]["description"].endswith("this grammar:\n[a-z]+")


def test_tool_choice_reaches_into_namespaces_and_tools_may_come_as_items(toy_fleet):
    empty = {"type": "object", "additionalProperties": False}
    namespace = AGENTS | {"tools": [function(name, parameters=empty) for name in ("close", "wait")]}
    more = {"type": "additional_tools", "role": "developer", "tools": [namespace]}
    wait = {"type": "function", "namespace": "agents", "name": "wait"}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "web_search"}, wait]}
    for choice in (wait, allowed):
        asked = ASKED | {"input": [more, QUESTION], "max_output_tokens": 200, "parallel_tool_calls": False}
        [call] = toy_fleet.worker.openai.responses.create(**asked, tool_choice=choice).output
        assert (call.namespace, call.name) == ("agents", "wait")


def test_instructions_a_developers_message_and_a_refusal_all_reach_the_model(toy_site):
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    items = [message("developer", "Be brief."), QUESTION, refusal, QUESTION]
    response = toy_site.openai.responses.create(**ASKED | {"input": items}, instructions="Be kind.")
    systems = [{"role": "system", "content": words} for words in ("Be kind.", "Be brief.")]
    messages = [*systems, QUESTION, {"role": "assistant", "content": "I cannot."}, QUESTION]
    _, chat = toy_site.post("/v1/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": 4})
    assert response.output_text == chat["choices"][0]["message"]["content"]
    assert response.usage.input_tokens == chat["usage"]["prompt_tokens"]


def said(role, name, tokens=0):
    return {"role": role, "content": f"{name} " + "dog" * tokens}


def tool_round(id, tokens):
    call = {"type": "function_call", "call_id": id, "name": "close", "arguments": f'{{"id": "{id}"}}'}
    return [call, {"type": "function_call_output", "call_id": id, "output": "dog" * tokens}]


TURNS = [said(role, i, 100) for i in range(20) for role in ("user", "assistant")]
ROUNDS = [item for id in "abcdef" for item in tool_round(id, 250)]
RULE = message("developer", "Be brief.")


@pytest.mark.parametrize(
    "items, kept, dropped",
    [
        ([*TURNS[:3], RULE, *TURNS[3:], QUESTION], [RULE, *TURNS[-8:], QUESTION], 32),
        ([*TURNS[:2], QUESTION, *ROUNDS], [QUESTION, *ROUNDS[-6:]], 8),
        ([said("user", "old", CONTEXT), QUESTION], [QUESTION], 1),
    ],
)
def test_truncation_drops_the_oldest_items_and_keeps_instructions_and_tools(toy_site, items, kept, dropped):
    def ask(items, **fields):
        asked = ASKED | {"input": items, "instructions": "Be kind.", "tools": [function("close")]}
        return toy_site.openai.responses.create(**asked, **fields)

    cut, short = ask(items, truncation="auto"), ask(kept)
    assert (cut.output_text, cut.usage.input_tokens) == (short.output_text, short.usage.input_tokens)
    assert cut.warnings == [f"truncation left out {dropped} of the oldest messages"]


def test_each_field_of_the_package_is_applied_harmless_warned_of_or_refused(toy_fleet):
    applied = {"input", "instructions", "max_output_tokens", "model", "parallel_tool_calls", "temperature"}
    applied |= {"tool_choice", "tools", "top_logprobs", "top_p"}
    harmless = {
        "access_programs": {"cyber": "standard"},
        "background": False,
        "background_options": {"completion_window": "2h"},
        "image": {"context_compression": "auto"},
        "include": ["reasoning.encrypted_content", "web_search_call.results"],
        "max_tool_calls": 1,
        "metadata": {"a": "b"},
        "prompt_cache_key": "a",
        "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
        "prompt_cache_retention": "24h",
        "reasoning": {"summary": "detailed", "context": "all_turns", "effort": "low"},
        "safety_identifier": "a",
        "service_tier": "flex",
        "storage_routing": {"routing_key": "a"},
        "store": True,
        "stream_options": {"include_obfuscation": False},
        "text": {"format": {"type": "text"}, "verbosity": "low"},
        "truncation": "auto",
        "user": "a",
    }
    warned = {"context_management": [{"type": "compaction"}]}
    refused = {
        "background": True,
        "conversation": "a",
        "moderation": {"model": "a"},
        "previous_response_id": "a",
        "prompt": {"id": "a"},
    }
    assert {*applied, *harmless, *warned, *refused} == set(ResponseCreateParamsBase.__annotations__)
    create = toy_fleet.worker.openai.responses.create
    plain, same, other = create(**ASKED), create(**ASKED, **harmless), create(**ASKED, **warned)
    assert (same.output_text, same.model_extra.get("warnings")) == (plain.output_text, None)
    assert other.output_text == plain.output_text and other.warnings[0].startswith("context_management")
    for name, value in refused.items():
        with pytest.raises(openai.BadRequestError, match=f"{name} is not supported"):
            create(**ASKED, **{name: value})


MISTAKES = [
    ({"input": [message("robot", "a")]}, "input[0]: a message needs a role"),
    ({"input": [{"role": "user"}]}, "input[0]: content is required"),
    (
        {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
        'content[0]: the type "input_image"',
    ),
    ({"input": [{"type": "web_search_call"}]}, 'input[0]: the type "web_search_call"'),
    ({"input": [{"type": "function_call"}]}, "input[0]: name must be a string"),
    ({"input": [{"type": "function_call", "name": "a", "call_id": 7}]}, "input[0]: call_id must be a string"),
    ({"tools": [AGENTS | {"tools": 7}]}, "tools[0]: a namespace needs"),
    ({"tools": [AGENTS | {"tools": [function("a b")]}]}, "tools[0]: tools[0]: function.name"),
    ({"tools": [function("agents.close"), AGENTS]}, 'also named "agents.close"'),
    ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, '"web_search" is not'),
    ({"truncation": "middle"}, "truncation must be"),
    ({"text": "a"}, "text must be"),
    ({"reasoning": {"effort": 7}}, "reasoning.effort must be"),
    ({"input": "dog" * CONTEXT}, "context"),
    ({"input": [QUESTION, said("user", "last", CONTEXT)], "truncation": "auto"}, "maximum context length"),
]


def test_a_mistake_is_named(toy_fleet):
    for fields, words in MISTAKES:
        status, body = toy_fleet.worker.post("/v1/responses", ASKED | fields)
        assert status == 400 and words in body["error"]["message"], body
