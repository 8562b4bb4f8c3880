"""schemas/ and docs/jobs.md say what the worker's own table of fields says."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

ROOT = Path(__file__).resolve().parents[2]
PROMPT = {"prompt": "a"}
MESSAGE = {"role": "user", "content": "a"}
CHAT = {"messages": [MESSAGE]}
FUNCTION = {"type": "function", "function": {"name": "f"}}
ANY_KIND = [None, True, False, 0, 1, 5.0, 0.5, -1, "", "a", [], [1], [-1], [1.5], ["a"], [""], {}, {"1": 1}]

GOOD_JOBS = [
    {**CHAT, "system": "b", "chat_template_kwargs": {"x": [1]}, "misspelt": 1},
    {**CHAT, "prompt": None},
    {"messages": [{"role": "developer", "content": [{"type": "text", "text": "a"}], "name": "b"}]},
    {"messages": [{"role": "assistant", "content": "", "tool_calls": None}]},
    {"messages": [{"role": "assistant", "content": None, "tool_calls": [FUNCTION]}]},
    {"messages": [{"role": "assistant"}, {"role": "tool", "content": None}]},
    {**CHAT, "tools": [FUNCTION], "tool_choice": FUNCTION},
    {**CHAT, "tools": [FUNCTION], "tool_choice": "required"},
    {**PROMPT, "tools": [], "response_format": {"type": "json_schema", "json_schema": {"schema": {}}}},
    {**PROMPT, "structured_outputs": {"choice": ["a"], "regex": None, "disable_fallback": False}},
    {"custom_id": "r-1", "method": "POST", "url": "/v1/chat/completions", "body": {**CHAT, "model": "m"}},
    {"token_ids": [1], "stop_conditions": {"max_tokens": 2, "stop": None}, "sampling_options": {"n": None}},
    {**PROMPT, "body": None, "logit_bias": {"7": -100}, "reply_topic": "llm.tokens.a_b-c"},
    {"task": "score", "input": "a", "max_length": 4, "cache_salt": "b"},
    {"task": "score", "input": ["a"] * 4096},
    {"url": "/v1/score/evaluation", "body": {"messages": ["a", "b"]}},
]
BAD_JOBS = [
    {"task": "score"},
    {"input": "a"},
    {"task": "score", "input": ["a"] * 4097},
    {"task": "score", "input": ["a"], "messages": ["a"]},
    {"task": "score", "input": [""]},
    {"url": "/v1/score/evaluation", "body": {"task": "generate", "input": "a"}},
    [],
    {},
    {"system": "a"},
    {**CHAT, **PROMPT},
    {**PROMPT, "body": CHAT},
    {**PROMPT, "body": "a"},
    {"body": {**PROMPT, "system": "a"}},
    {"body": {**PROMPT, "temperature": -1}},
    {"token_ids": [1], "sampling_options": {"top_p": 2}},
    {"messages": [{"role": "robot", "content": "a"}]},
    {"messages": [{"role": "user"}]},
    {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    {"messages": [{**MESSAGE, "tool_calls": [{}]}]},
    {"messages": [{**MESSAGE, "tool_calls": [FUNCTION]}]},
    {**PROMPT, "tools": [FUNCTION]},
    {**CHAT, "tools": [{"type": "function", "function": {"name": "a b"}}]},
    {**CHAT, "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "string"}}}]},
    {**PROMPT, "response_format": {"type": "json_schema", "json_schema": {}}},
    {**PROMPT, "structured_outputs": {"choice": []}},
    {**PROMPT, "structured_outputs": {"grammar": "root ::= a"}},
    {**PROMPT, "id": "a\0"},
    {**PROMPT, "reply_topic": ".."},
    {**PROMPT, "reply_topic": "a b"},
    {**PROMPT, "logit_bias": {"a": 1}},
    {**PROMPT, "logit_bias": {"1": 101}},
    {**PROMPT, "stop": ["a" * 1025]},
    {**PROMPT, "seed": 2**63},
]


def load(name):
    return json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())


@pytest.fixture(scope="module")
def read_jobs(build):
    """Returns the worker's tables, and its error or None for each job."""

    def run(jobs):
        text = "".join(json.dumps(job) + "\n" for job in jobs)
        result = subprocess.run(
            [build / "tests/tools/read_jobs"], input=text, capture_output=True, text=True, check=True
        )
        tables, *errors = map(json.loads, result.stdout.splitlines())
        return tables, errors

    return run


def values_at_the_limits(name, limits, rule):
    """Values on each side of the table's limits, in the shape that the schema gives the field."""
    low, high = limits
    if "maximum" in rule:
        # Through a float the seed's limits lose their last digits.
        high = min(int(high), 2**63 - 1)
        low = int(low) if low.is_integer() else low
        return [low - 1, low, high, high + 1]
    sizes = [int(high), int(high) + 1]
    if "maxItems" in rule:
        item = {"messages": MESSAGE, "stop": "a", "bad_words": "a"}.get(name, 1)
        return [[item] * size for size in sizes]
    if "maxProperties" in rule:
        return [dict.fromkeys(map(str, range(size)), 1) for size in sizes]
    return ["a" * size for size in sizes] if 0 < high < 2**16 else []


def job_with(name, value):
    if name in ("messages", "prompt", "token_ids"):
        return {name: value}
    if value in ("score", "/v1/score/evaluation"):
        return {"input": "a", name: value}
    if name == "tokens" or value == "detokenize":
        return {"task": "detokenize", "tokens": [], name: value}
    return {**CHAT, "n": 128, name: value}


@pytest.mark.parametrize("name", ["job", "stream-record", "kv-events", "control"])
def test_each_schema_is_a_valid_schema(name):
    Draft202012Validator.check_schema(load(name))


def test_the_schema_and_the_docs_have_the_fields_of_the_table(read_jobs):
    tables, _ = read_jobs([])
    names = {*tables["ranges"], *tables["neutral"]}
    assert names == set(load("job")["$defs"]["fields"]["properties"])
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/jobs.md").read_text()))


def test_the_schema_and_the_worker_agree_on_every_field(read_jobs):
    tables, _ = read_jobs([])
    schema = load("job")
    cases = []
    for name, rule in schema["$defs"]["fields"]["properties"].items():
        values = ANY_KIND + rule.get("enum", []) + tables["neutral"].get(name, [])
        if name in tables["ranges"]:
            values += values_at_the_limits(name, tables["ranges"][name], rule)
        cases += [(name, job_with(name, value)) for value in values]

    _, errors = read_jobs(job for _, job in cases)
    validator = Draft202012Validator(schema)
    for (name, job), error in zip(cases, errors, strict=True):
        assert validator.is_valid(job) == (error is None), (str(job)[:200], error)
        assert error is None or name in error or job[name] is None, error


@pytest.mark.parametrize(("jobs", "valid"), [(GOOD_JOBS, True), (BAD_JOBS, False)])
def test_the_schema_and_the_worker_agree_on_whole_jobs(read_jobs, jobs, valid):
    _, errors = read_jobs(jobs)
    validator = Draft202012Validator(load("job"))
    for job, error in zip(jobs, errors, strict=True):
        assert validator.is_valid(job) == valid, job
        assert (error is None) == valid, (job, error)


def test_the_stream_schema_refuses_records_that_break_the_contract():
    validator = Draft202012Validator(load("stream-record"))
    empty = {"id": "a", "origin": "3:17", "attempt": 0, "token_ids": [], "text": ""}
    assert validator.is_valid({**empty, "seq": 0, "index": 0})
    assert validator.is_valid({**empty, "resumed": True})
    for extra in [{}, {"seq": 0, "resumed": True}, {"seq": 0, "done": True}, {"seq": 0, "surprise": 1}]:
        assert not validator.is_valid({**empty, **extra}), extra
