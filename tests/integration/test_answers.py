"""Formats, tools and reasoning through every transport. Where the words do not matter, the model is a toy
with random weights and the real tokenizer: it is quick, and knows no JSON that could hide a wrong mask."""

import json
import re
import signal
import subprocess
from typing import Literal

import openai
import pydantic
import pytest

from chaos.checker import answer_of
from support.command import Sluice
from support.grammar_schemas import SCHEMAS, validate
from support.jobs import chat
from support.local_ai import backend_of
from support.stack import MODEL_NAME, SHORT_SESSION, Stack
from support.toy import CALL, TEMPLATE
from support.web import Site, start_gateway
from support.worker import environment, flags

QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
ASKED = {"model": MODEL_NAME, "temperature": 0}


class Weather(pydantic.BaseModel):
    city: Literal["Paris", "Zürich"]
    days: int = pydantic.Field(ge=1, le=7)


WEATHER = openai.pydantic_function_tool(Weather, name="weather")
CALLING = chat(QUESTION["content"], 200, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False)


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.fixture(scope="module")
def fleet(build, toy, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    with Stack(build, toy, kafka, None, folder) as stack:
        stack.worker = Site(stack.start_worker(http=0, grpc=0, threads=1, chat_template=TEMPLATE))
        stack.gateway = start_gateway(build, stack, folder)
        yield stack
        assert stack.worker.program.stop() == 0, stack.worker.program.log


@pytest.fixture(params=["worker", "gateway"])
def api(fleet, request):
    return getattr(fleet, request.param).openai


@pytest.fixture(scope="module")
def never_thinks(toy_tokenizer):
    return {"logit_bias": {str(toy_tokenizer.token_to_id("<think>")): -100}}


def test_a_thousand_hot_answers_fit_their_schemas(fleet, tokenizer):
    # Chance alone would seldom end a string, a number or a list.
    closers = ['"', '",', '"}', '"]', '":', ",", "}", "]", "<|im_end|>"]
    bias = {str(tokenizer.token_to_id(closer)): 12 for closer in closers}
    count = -(-1000 // len(SCHEMAS))
    hot = {"temperature": 1.5, "n": count, "stream": False, "logit_bias": bias}
    jobs = [
        chat("JSON", 80, seed=seed, response_format=schema_format(schema), **hot)
        for seed, schema in enumerate(SCHEMAS.values())
    ]
    stopped = {}
    for (name, schema), stream in zip(SCHEMAS.items(), fleet.client.run_all(jobs), strict=True):
        assert stream.error is None, name
        choices = [stream.choice(index) for index in range(count)]
        stopped[name] = [choice.text for choice in choices if choice.finish_reason == "stop"]
        for text in stopped[name]:
            validate(text, schema)
    assert sum(map(bool, stopped.values())) >= 30
    assert sum(map(len, stopped.values())) >= 700


def test_a_schema_too_ambiguous_to_follow_fails_its_job_alone(fleet, never_thinks):
    def lists_of(digits):
        lists = [
            {"type": "array", "minItems": 1, "items": {"type": "string", "pattern": f"^[a-z{d}]$"}}
            for d in digits
        ]
        return chat("JSON", 300, response_format=schema_format({"anyOf": lists}), **never_thinks)

    ten, nine = fleet.client.run_all([lists_of(range(10)), lists_of(range(9))])
    assert ten.error["code"] == "invalid_request"
    assert "too ambiguous" in ten.error["message"]
    assert nine.error is None


def test_the_real_model_chooses_and_extracts(client):
    city = {"properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}
    chosen, matched, extracted = client.run_all(
        [
            chat("What is the capital of France?", structured_outputs={"choice": ["Rome", "Paris", "Oslo"]}),
            chat("Name a year.", structured_outputs={"regex": "[12][0-9]{3}"}, logit_bias={"504": 100}),
            chat(
                "Give the capital of France as JSON.",
                response_format=schema_format(city | {"type": "object"}),
            ),
        ]
    )
    assert (chosen.text, chosen.finish_reason) == ("Paris", "stop")
    assert re.fullmatch("[12][0-9]{3}", matched.text)
    assert json.loads(extracted.text) == {"city": "Paris"}


def test_what_cannot_be_enforced_or_shown_is_refused(client):
    unique = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}
    schema, tools = client.run_all([chat("a", response_format=schema_format(unique)), CALLING])
    assert re.match("response_format: .*uniqueItems", schema.error["message"])
    assert "--chat-template" in tools.error["message"]


def test_the_openai_package_parses_a_model(api, never_thinks):
    asked = ASKED | {"messages": [QUESTION], "response_format": Weather, "extra_body": never_thinks}
    whole = api.chat.completions.parse(**asked).choices[0].message.parsed
    assert isinstance(whole, Weather)
    with api.chat.completions.stream(**asked) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == whole
    asked = ASKED | {"input": [QUESTION], "text_format": Weather, "extra_body": never_thinks}
    assert api.responses.parse(**asked).output_parsed == whole
    with api.responses.stream(**asked) as stream:
        assert stream.get_final_response().output_parsed == whole


def test_a_round_trip_with_a_tool_on_both_apis(fleet, api, thinks):
    asked = ASKED | {
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "extra_body": thinks | {"seed": 1},
    }
    choice = api.chat.completions.parse(messages=[QUESTION], tools=[WEATHER], **asked).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert choice.message.reasoning_content == "dog"
    assert isinstance(call.function.parsed_arguments, Weather)
    with api.chat.completions.stream(messages=[QUESTION], tools=[WEATHER], **asked) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.id, streamed.function) == (call.id, call.function)

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    messages = [QUESTION, choice.message, result]
    second = api.chat.completions.create(messages=messages, tools=[WEATHER], max_tokens=4, **ASKED)
    assert second.choices[0].message.content

    flat = [{"type": "function", **WEATHER["function"]}]
    asked["tool_choice"] = {"type": "function", "name": "weather"}
    response = api.responses.create(input=[QUESTION], tools=flat, **asked)
    reasoning, item = response.output
    assert (reasoning.content[0].text, response.status) == ("dog", "completed")
    assert response.usage.output_tokens_details.reasoning_tokens == 2
    assert (item.call_id, item.name, item.arguments) == (call.id, "weather", call.function.arguments)
    with api.responses.stream(input=[QUESTION], tools=flat, **asked) as stream:
        pieces = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        assert "".join(pieces) == stream.get_final_response().output[1].arguments == item.arguments

    output = {"type": "function_call_output", "call_id": item.call_id, "output": "Sunny"}
    items = [QUESTION, *response.output, output]
    last = api.responses.create(input=items, tools=flat, max_output_tokens=4, **ASKED)
    assert (last.output_text, last.usage.input_tokens) == (
        second.choices[0].message.content,
        second.usage.prompt_tokens,
    )


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_may_call_of_its_own_accord(api, toy_tokenizer, strict):
    function = WEATHER["function"] | {"strict": strict}
    bias = {"logit_bias": {str(toy_tokenizer.token_to_id(CALL)): 100}}
    asked = ASKED | {"parallel_tool_calls": False, "extra_body": bias}
    tools = [{"type": "function", "function": function}]
    choice = api.chat.completions.create(messages=[QUESTION], tools=tools, max_tokens=4, **asked).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Paris", "days": 2}

    asked |= {"input": [QUESTION], "tools": [{"type": "function", **function}], "max_output_tokens": 4}
    [item] = api.responses.create(**asked).output
    assert (item.name, item.arguments) == ("weather", call.function.arguments)


def test_a_slow_grammar_gives_the_same_answers_beside_other_jobs(fleet):
    slow = chat("a", 24, n=4, temperature=1.5, seed=1, structured_outputs={"regex": ".*[a-m].{11}"})
    beside, _ = fleet.client.run_all([slow, chat("b", 200, ignore_eos=True)])
    alone = fleet.client.run(slow)
    assert (beside.error, alone.error) == (None, None)
    assert [beside.choice(n).text for n in range(4)] == [alone.choice(n).text for n in range(4)]


def test_the_template_shows_calls_and_results(fleet, tokenizer):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
    result = {"role": "tool", "tool_call_id": "a", "content": "b"}
    messages = [{"role": "assistant", "tool_calls": [call, call]}, result, result]
    tokens = fleet.worker.post("/tokenize", {"messages": messages})[1]["tokens"]
    written = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
    answered = "<tool_response>\nb\n</tool_response>"
    assert tokenizer.decode(tokens, skip_special_tokens=False) == (
        f"<|im_start|>assistant\n{written}\n{written}<|im_end|>\n"
        f"<|im_start|>user\n{answered}\n{answered}<|im_end|>\n<|im_start|>assistant\n"
    )


def test_the_command_shows_reasoning_and_calls(fleet, build, thinks, tmp_path):
    job = CALLING | thinks | {"seed": 1}
    stream = fleet.client.run(job)
    [call] = stream.tool_calls
    given = [
        "--tools",
        json.dumps([WEATHER]),
        "--tool-choice",
        "weather",
        "--seed",
        "1",
        "--temperature",
        "0",
    ]
    given += [
        "--force-think",
        "--logit-bias",
        json.dumps(thinks["logit_bias"]),
        "--repetition-penalty",
        "100",
    ]
    (tmp_path / "in.jsonl").write_text(json.dumps(job))
    with Sluice(build, tmp_path, fleet.kafka.address, fleet.namespace) as sluice:
        tail = sluice.start("tail")
        tail.wait_for_err("following")
        sent = sluice.run("send", *given, QUESTION["content"])
        assert (sent.status, sent.records, sent.remarks) == (0, [call], "dog\n")
        tail.wait_for_out("<tool_calls>")
        assert "<think>dog</think><call weather>{" in tail.out
        assert "must be a JSON array" in sluice.run("send", "--tools", "{}", "a").err
        assert (
            "line 2, column 1: JSON allows no comma"
            in sluice.run("send", "--tools", "\ufeff[{},\r\n]", "a").err
        )
        assert sluice.run("batch", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl").status == 0
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert (row["reasoning_content"], row["tool_calls"], row["finish_reason"]) == (
        "dog",
        [call],
        "tool_calls",
    )


def test_a_worker_can_force_thinking_for_every_chat(build, toy):
    options = flags(
        model=toy, prompt="a", force_think=True, override_generation_config='{"max_new_tokens": 4}'
    )
    result = subprocess.run(
        [build / "sluice-worker", *options, "--log-level", "error"], capture_output=True, env=environment()
    )
    assert (result.returncode, result.stdout) == (0, b"\n")
    assert result.stderr.strip()


def test_local_ai_gets_calls_and_gives_results(fleet, never_thinks):
    named = json.dumps({"type": "function", "function": {"name": "weather"}})
    asked = {"UseTokenizerTemplate": True, "Tools": json.dumps([WEATHER]), "Seed": 1}
    asked["LogitBias"] = json.dumps(never_thinks["logit_bias"])
    [call] = fleet.client.run(CALLING | never_thinks | {"seed": 1}).tool_calls
    with backend_of(fleet.worker.program) as backend:
        [whole] = backend.predict(Messages=[QUESTION], ToolChoice=named, **asked).chat_deltas[0].tool_calls
        assert (whole.id, whole.name, whole.arguments) == (call["id"], *call["function"].values())
        replies = backend.stream(Messages=[QUESTION], ToolChoice=named, **asked)
        pieces = [piece.arguments for reply in replies for piece in reply.chat_deltas[0].tool_calls]
        assert len(pieces) > 1 and "".join(pieces) == whole.arguments

        result = {"role": "tool", "tool_call_id": whole.id, "content": "Sunny"}
        messages = [QUESTION, {"role": "assistant", "tool_calls": json.dumps([call])}, result]
        reply = backend.predict(Messages=messages, ToolChoice="none", Tokens=3, **asked)
    messages[1]["tool_calls"] = [call]
    assert (
        reply.message.decode()
        == fleet.client.run(chat("", 3, messages=messages, tools=[WEATHER], **never_thinks)).text
    )


def test_local_ai_asks_for_a_format_in_its_metadata(fleet):
    entries = [{"key": "other", "value": "{"}, {"key": "structured_outputs", "value": '{"choice": ["lock"]}'}]
    with backend_of(fleet.worker.program) as backend:
        assert backend.predict(Prompt="a", Metadata=entries).message == b"lock"


def test_kill_9_in_a_string_a_call_or_reasoning_gives_the_undisturbed_answer(stack, toy, never_thinks):
    long = {"type": "string", "minLength": 12000, "maxLength": 12010}
    schema = {"type": "object", "properties": {"a": long}, "required": ["a"], "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "note", "parameters": schema}}
    hot = {"temperature": 1.5, "seed": 5} | never_thinks
    jobs = [
        chat("a", 4000, response_format=schema_format(schema), **hot),
        chat("a", 4000, tools=[tool], tool_choice=tool, **hot),
        chat("a", 2000, force_think=True, response_format={"type": "json_object"}, **hot),
    ]
    options = {"model": toy, "chat_template": TEMPLATE, "threads": 1}
    # The second worker would choose another form, and has to keep to this one.
    first = stack.start_worker(*SHORT_SESSION, tool_call_parser="qwen3_coder", **options)
    undisturbed = stack.client.run_all(jobs)
    first.signal(signal.SIGSTOP)
    origins = stack.client.publish_all(jobs)
    stack.client.run_in_pulses(first, origins, 100)
    first.kill()
    stack.start_worker(*SHORT_SESSION, **options)
    text, called, reasoned = streams = stack.client.answers(origins)
    assert all(stream.resumed for stream in streams)
    assert list(map(answer_of, streams)) == list(map(answer_of, undisturbed))
    assert (text.finish_reason, called.finish_reason) == ("stop", "tool_calls")
    for document in (text.text, called.tool_calls[0]["function"]["arguments"]):
        validate(document, schema)
    assert reasoned.records[0]["reasoning_content"]
