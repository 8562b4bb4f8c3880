"""Every field of the `openai` package's requests is applied, harmless, or refused by name."""

import json
import subprocess
import typing

import pytest
from openai.types import completion_create_params as completions
from openai.types.chat import completion_create_params as chat

CHAT = {"messages": [{"role": "user", "content": "a"}]}
FUNCTION = {"type": "function", "function": {"name": "f"}}

# Values for the fields whose types do not list them all.
SAMPLES = {
    "audio": [{"format": "wav", "voice": "alloy"}],
    "best_of": [1, 2],
    "frequency_penalty": [-2, 2],
    "function_call": [{"name": "f"}],
    "functions": [[], [{"name": "f"}]],
    "logit_bias": [{}, {"7": -100}],
    "max_completion_tokens": [1, 2**31 - 1],
    "max_tokens": [1, 65535],
    "messages": [CHAT["messages"]],
    "metadata": [{"a": "b"}],
    "modalities": [["text"], ["text", "audio"]],
    "model": ["m"],
    "moderation": [{"model": "m"}],
    "n": [1, 128],
    "prediction": [{"type": "content", "content": "a"}],
    "presence_penalty": [-2, 2],
    "prompt": ["a", [1]],
    "prompt_cache_key": ["a"],
    "prompt_cache_options": [{"mode": "explicit", "ttl": "30m"}],
    "response_format": [
        {"type": "text"},
        {"type": "json_object"},
        {"type": "json_schema", "json_schema": {"name": "a"}},
        {
            "type": "json_schema",
            "json_schema": {"name": "a", "description": "b", "schema": {}, "strict": None},
        },
    ],
    "safety_identifier": ["a"],
    "seed": [-(2**63), 2**63 - 1],
    "stop": ["a", [], ["a", "b"]],
    "stream_options": [{"include_usage": True, "include_obfuscation": False}],
    "suffix": ["", "a"],
    "temperature": [0, 2],
    "tool_choice": [FUNCTION],
    "tools": [[], [FUNCTION]],
    "top_logprobs": [0, 20],
    "top_p": [0, 1],
    "user": ["a"],
    "web_search_options": [{}],
}

# Each would change the answer.
REFUSED = [
    ("audio", {"format": "wav", "voice": "alloy"}),
    ("best_of", 2),
    ("function_call", {"name": "f"}),
    ("functions", [{"name": "f"}]),
    ("modalities", ["text", "audio"]),
    ("moderation", {"model": "m"}),
    ("suffix", "a"),
    ("web_search_options", {}),
]


def listed_values(kind):
    if kind is bool:
        return [True, False]
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    if isinstance(typing.get_origin(kind), type) and typing.get_origin(kind) is not type(int | str):
        return []  # a container
    return [value for member in typing.get_args(kind) for value in listed_values(member)]


@pytest.mark.parametrize(
    ("params", "base", "more"),
    [(chat, CHAT | {"tools": [FUNCTION]}, {}), (completions, {"prompt": "a"}, {"logprobs": [0, 5]})],
    ids=["chat", "completions"],
)
def test_a_valid_value_runs_or_is_refused_by_name(build, params, base, more):
    cases = []
    for name, kind in typing.get_type_hints(params.CompletionCreateParamsStreaming).items():
        values = listed_values(kind) + (SAMPLES | more).get(name, [])
        assert values, f"{name} is new: decide on it, and give it samples"
        cases += [(name, value) for value in values + ([] if name in base else [None])]

    jobs = "".join(json.dumps(base | {name: value}) + "\n" for name, value in cases)
    lines = subprocess.check_output([build / "tests/tools/read_jobs"], input=jobs, text=True).splitlines()
    tables, *errors = map(json.loads, lines)
    for (name, value), error in zip(cases, errors, strict=True):
        assert name in tables["ranges"] | tables["neutral"]
        if (name, value) in REFUSED:
            assert error.startswith(f"{name} is not supported")
        else:
            assert error is None, (name, value)
