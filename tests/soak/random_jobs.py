"""Draws the soak's jobs. Prompts, salts and most tools are new each time, so that caches evict."""

import random
import uuid

WORDS = "river stone café 山 lamp seven north quiet engine paper 🙂 window".split()  # noqa: SIM905


def text(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def new_name(rng):
    return uuid.UUID(int=rng.getrandbits(128)).hex


def new_schema(rng):
    properties = {new_name(rng)[:6]: {"type": "integer", "maximum": rng.randrange(10**6)}}
    properties["kind"] = {"enum": rng.sample(WORDS, 3)}
    return {"type": "object", "properties": properties, "required": list(properties)}


def new_tools(rng):
    return [{"type": "function", "function": {"name": new_name(rng)[:8], "parameters": new_schema(rng)}}]


def chat(rng):
    """Jobs share one of a few openings, for the router and the prefix cache."""
    opening = {"role": "system", "content": f"{rng.choice(WORDS)} " * 40}
    question = {"role": "user", "content": text(rng, rng.randint(1, 60))}
    return {"messages": [opening, question], "max_tokens": rng.randint(1, 12), "ignore_eos": True}


def lengthy(rng):
    """Runs for long enough to be interrupted."""
    return chat(rng) | {"max_tokens": 400, "temperature": 0}


# Fields to add to a chat.
GRAMMARS = [
    lambda rng: {"response_format": {"type": "json_schema", "json_schema": {"schema": new_schema(rng)}}},
    lambda rng: {"structured_outputs": {"regex": new_name(rng)[:4] + "[0-9]{3}"}},
    lambda rng: {"tools": new_tools(rng), "tool_choice": rng.choice(["auto", "required"]), "max_tokens": 24},
]


def known_grammar(rng):
    """One of a few, which stay in a worker's cache."""
    return rng.choice(GRAMMARS)(random.Random(rng.randrange(4)))


VARIANTS = [
    *[known_grammar] * 3,
    lambda rng: {"temperature": 0},
    lambda rng: {"top_p": 0.9, "top_k": 40, "repetition_penalty": 1.1, "logit_bias": {"504": 3}},
    lambda rng: {"n": rng.randint(2, 4)},
    lambda rng: {"logprobs": True, "top_logprobs": rng.randint(0, 5)},
    lambda rng: {"stop": ["e", new_name(rng)], "cache_salt": new_name(rng)},
    lambda rng: {"metadata": {"note": text(rng, 200)}, new_name(rng): "an unknown field"},
    lambda rng: {"priority": "batch"},
    lambda rng: {"force_think": True},
]

# Fields that spoil a chat, each at another stage of its way.
MISTAKES = [
    {"top_p": 7},
    {"model": "never-served"},
    {"min_tokens": 100_000},
    {"logit_bias": {"999999": 1}},
    {"structured_outputs": {"regex": "(unclosed"}},
    {"structured_outputs": {"json": {"type": "array", "uniqueItems": True}}},
]


def good(rng):
    return chat(rng) | rng.choice(VARIANTS)(rng) | {"stream": rng.random() < 0.7}


def with_new_grammar(rng):
    return chat(rng) | rng.choice(GRAMMARS)(rng)


def bad(rng):
    return chat(rng) | rng.choice(MISTAKES)
