"""What the wide benchmark sends. `words(count)` gives a text of so many tokens, new on every call."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.wide_models import ADAPTERS

MAIN_TRANSPORTS = ("http", "kafka")
ALL_TRANSPORTS = (*MAIN_TRANSPORTS, "grpc", "gateway", "batch")
NO_SPECULATION = ("--speculative-tokens", "0")


@dataclass(frozen=True)
class Setup:
    model: str
    options: tuple = NO_SPECULATION
    adapters: tuple = ()


@dataclass(frozen=True)
class Growth:
    """Sends `jobs(words, size)` at a tenth of the size, and then at all of it."""

    name: str
    size: int
    jobs: Callable
    transports: tuple = MAIN_TRANSPORTS
    in_flight: int = 1
    setup: Setup = Setup("tiny")


@dataclass(frozen=True)
class Load:
    setup: Setup
    jobs: Callable  # of `words`
    in_flight: int = 32

    def adding(self, **fields):
        return replace(self, jobs=lambda words: [job | fields for job in self.jobs(words)])


@dataclass(frozen=True)
class Contrast:
    """Sends each of `variants`, by name, in turn with `plain`. All ask for as many tokens."""

    name: str
    plain: Load
    variants: dict
    transports: tuple = MAIN_TRANSPORTS
    target: float | None = None  # the least ratio of the rates
    same_tokens: bool = False


def job(tokens, **fields):
    return {"max_tokens": tokens, "temperature": 0, "ignore_eos": True} | fields


def asking(text, tokens, **fields):
    return job(tokens, messages=[{"role": "user", "content": text}], **fields)


def prompts(count, tokens_in, tokens_out):
    return lambda words: [job(tokens_out, prompt=words(tokens_in)) for _ in range(count)]


def long_chats(words, size):
    def turns():
        return [{"role": ("assistant", "user")[turn % 2], "content": words(20)} for turn in range(size)]

    return [job(1, messages=turns()) for _ in range(10)]


def tool(number, words):
    properties = {"city": {"type": "string", "description": words(8)}, f"days_{number}": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": f"tool_{number}", "description": words(12), "parameters": parameters}
    return {"type": "function", "function": function}


def many_tools(words, size):
    """Each job has tools of its own, so its grammar is new."""
    return [
        asking(words(8), 8, tools=[tool(first + n, words) for n in range(size)], tool_choice="required")
        for first in range(5)
    ]


PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.2}
SAMPLED = {"temperature": 0.8, "top_p": 0.9, "top_k": 50}

GROWTHS = [
    Growth("prompt", 100_000, lambda words, size: [asking(words(size), 1) for _ in range(3)], ALL_TRANSPORTS),
    Growth("messages", 1000, long_chats, ALL_TRANSPORTS),
    Growth("tools", 500, many_tools),
    Growth(
        "answer",
        20_000,
        lambda words, size: [job(size, prompt=words(size), **PENALTIES)],
        setup=Setup("mote"),
    ),
    Growth(
        "streams", 256, lambda words, size: prompts(size, 16, 64)(words), ALL_TRANSPORTS, 256, Setup("mote")
    ),
    Growth(
        "jobs",
        100_000,
        lambda words, size: prompts(size, 8, 1)(words),
        (*MAIN_TRANSPORTS, "batch"),
        256,
        Setup("mote"),
    ),
    Growth(
        "scoring",
        4000,
        lambda words, size: [{"task": "score", "input": [words(64) for _ in range(size)]}],
        (*MAIN_TRANSPORTS, "batch"),
        setup=Setup("scorer"),
    ),
]

TOPICS = ["a lighthouse", "winter", "bees", "the Moon", "bread", "a lost key", "rivers", "an old clock"]
FORMS = ["Tell a story about {}.", "Write a letter about {}.", "Describe {}.", "Write an essay on {}."]
QUESTIONS = [form.format(topic) for form in FORMS for topic in TOPICS]


def prose(count, tokens):
    return lambda _: [asking(question, tokens, seed=1) for question in QUESTIONS[:count]]


def schema_jobs(words):
    """Eight schemas, none of which can be satisfied in so few tokens."""

    def response_format(number):
        properties = {
            f"name_{number}": {"type": "string", "maxLength": 40},
            "year": {"type": "integer"},
            "mood": {"enum": ["calm", "tense", "sad"]},
            "tags": {"type": "array", "items": {"type": "string"}},
        }
        item = {"type": "object", "properties": properties, "required": list(properties)}
        schema = {"type": "array", "items": item, "minItems": 8}
        return {"type": "json_schema", "json_schema": {"name": "items", "schema": schema}}

    jobs = prose(32, 48)(words)
    return [each | {"response_format": response_format(number % 8)} for number, each in enumerate(jobs)]


def adapted_jobs(words):
    jobs = prompts(32, 16, 24)(words)
    return [each | {"model": ADAPTERS[number % len(ADAPTERS)]} for number, each in enumerate(jobs)]


CODE = inspect.getsource(json.decoder.JSONArray)
TEXT = (
    "The lock at Harrow Mill was built in 1796 to carry barges past the weir. It has two pairs of oak gates, "
    "and raises a boat by nine feet. The keeper lives in the cottage beside the upper gate, and records "
    "every passage in a ledger. In dry summers he must ration the water, so boats wait until two can share "
    "the chamber. The canal company closed the wharf in 1931, when the railway took the last of the coal "
    "trade. Volunteers dredged the basin in 1984 and hung new gates, and today about four thousand pleasure "
    "boats pass through each year. The cottage is now a museum, which opens on Sundays from April to October."
)
# The small model repeats the text with one change. It copies most of the code, and renames nothing.
QUOTE = f"Repeat this text exactly, word for word:\n\n{TEXT}"
EDIT = f"```python\n{CODE}```\nRewrite this code, with the variable `values` renamed to `items`."


def guessing(name, jobs, in_flight, target, **fields):
    plain = Load(Setup("small"), jobs, in_flight).adding(**fields)
    variants = {name: replace(plain, setup=Setup("small", options=()))}
    return Contrast("speculation", plain, variants, ("http",), target, same_tokens=True)


ON_TINY = Load(Setup("tiny"), prompts(32, 64, 64))
ON_SMALL = Load(Setup("small"), prompts(32, 16, 24))
WITH_ADAPTERS = Setup("small", adapters=tuple(ADAPTERS))

CONTRASTS = [
    Contrast(
        "sampling",
        ON_TINY,
        {
            "temperature": ON_TINY.adding(temperature=0.8),
            "top-p": ON_TINY.adding(temperature=0.8, top_p=0.9),
            "top-k": ON_TINY.adding(temperature=0.8, top_k=50),
            "penalties": ON_TINY.adding(**PENALTIES),
            "20 logprobs": ON_TINY.adding(logprobs=20),
            "n of 16": Load(Setup("tiny"), prompts(2, 64, 64)).adding(n=16),
        },
    ),
    Contrast(
        "sampling",
        ON_SMALL,
        {
            "top-p, top-k, penalties": ON_SMALL.adding(**SAMPLED, **PENALTIES),
            "20 logprobs": ON_SMALL.adding(logprobs=20),
        },
        ("http",),
    ),
    Contrast("adapters", ON_SMALL, {"4 of rank 8": Load(WITH_ADAPTERS, adapted_jobs)}),
    Contrast(
        "experts",
        Load(Setup("dense"), prompts(32, 64, 16)),
        {"4 of 32, beside dense": Load(Setup("experts"), prompts(32, 64, 16))},
    ),
    Contrast(
        "schemas",
        Load(Setup("small"), prose(32, 48)),
        {"JSON schemas": Load(Setup("small"), schema_jobs)},
        ("batch",),
        target=0.95,
    ),
    guessing("quotes text", lambda _: [asking(QUOTE, 128)], 1, 2),
    guessing("rewrites code", lambda _: [asking(EDIT, 256)], 1, 2),
    guessing("prose, greedy", prose(2, 96), 1, 0.98),
    guessing("prose, sampled", prose(2, 96), 1, 0.98, temperature=1),
    guessing("32 of prose, greedy", prose(32, 48), 32, 0.98),
    guessing("32 of prose, sampled", prose(32, 48), 32, 0.98, temperature=1),
]
