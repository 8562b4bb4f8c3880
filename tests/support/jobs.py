"""Jobs that tests send often."""

import random

STORY = "Once upon a time, in a small village by the sea,"


def greedy(max_tokens=8, prompt=STORY, **fields):
    """Exactly `max_tokens` tokens, unless the fields stop it."""
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True} | fields


def sampled(max_tokens=8, prompt=STORY, **fields):
    return greedy(max_tokens, prompt, **{"temperature": 1} | fields)


def forced(token, max_tokens=8, **fields):
    """The model writes this token again and again."""
    return greedy(max_tokens, logit_bias={str(token): 100}, **fields)


def endless(**fields):
    """Runs for longer than a test does. The penalty keeps it from loops, through which speculation races."""
    return greedy(8000, frequency_penalty=2) | fields


def chat(content, max_tokens=24, **fields):
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "max_tokens": max_tokens, "temperature": 0} | fields


def random_tokens(count, seed):
    """A prompt that shares no prefix with those of other seeds."""
    return random.Random(seed).choices(range(1000, 30000), k=count)
