"""Every bad job ends in an error that names its cause, and harms no other."""

import json

import pytest

from support.jobs import chat, greedy
from support.stack import MODEL_NAME

VOCABULARY_SIZE = 49152
INVALID = "invalid_request"

# For each: the job, its error's code, and words of its message.
BAD_JOBS = {
    "no prompt": ({"max_tokens": 4}, INVALID, ["prompt", "messages"]),
    "two prompts": (chat("Hi", prompt="Hi"), INVALID, ["prompt", "messages"]),
    "empty prompt": (greedy(prompt=""), INVALID, ["prompt"]),
    "negative token": (greedy(prompt=[-1]), INVALID, ["prompt"]),
    "token past the vocabulary": (greedy(prompt=[VOCABULARY_SIZE]), INVALID, ["prompt", "4915"]),
    "stop id past it": (greedy(stop_token_ids=[VOCABULARY_SIZE]), INVALID, ["stop_token_ids", "4915"]),
    "bias past it": (greedy(logit_bias={str(VOCABULARY_SIZE): 1}), INVALID, ["logit_bias", "4915"]),
    "wrong type": (greedy(temperature="hot"), INVALID, ["temperature"]),
    "out of range": (greedy(top_p=1.5), INVALID, ["top_p", "1"]),
    "no tokens": (greedy(0), INVALID, ["max_tokens"]),
    "too many choices": (greedy(n=10**6), INVALID, ["128"]),
    "minimum above maximum": (greedy(4, min_tokens=5), INVALID, ["min_tokens"]),
    "message without a role": ({"messages": [{"content": "Hi"}]}, INVALID, ["role"]),
    "unsupported field": (greedy(use_beam_search=True), INVALID, ["use_beam_search"]),
    "deadline in milliseconds": (greedy(deadline=4_000_000_000_000), INVALID, ["deadline", "seconds"]),
    "metadata that is no object": (greedy(metadata=[1]), INVALID, ["metadata"]),
    "unknown model": (greedy(model="absent"), "model_not_found", ["absent", MODEL_NAME]),
    "long prompt": (greedy(prompt=[100] * 9000), "context_length_exceeded", ["9000", "8192"]),
    "long answer": (greedy(9000, min_tokens=8190), "context_length_exceeded", ["min_tokens", "8192"]),
    "two megabytes of prompt": (greedy(prompt="a " * 10**6), "context_length_exceeded", ["8192"]),
    "past deadline": (greedy(deadline=1_000_000_000), "deadline_exceeded", ["deadline"]),
}

NO_OBJECTS = {
    "text": b"Tell me a story",
    "cut short": b'{"prompt": "Tell me',
    "array": b'[{"prompt": "Hi"}]',
    "not UTF-8": b'{"prompt": "\xff\xfe\x00"}',
    "deeply nested": b"[" * 100_000,
    "too large": json.dumps({"prompt": "a" * (9 << 20)}).encode(),
    "empty": b"",
    "tombstone": None,
}


@pytest.mark.parametrize(("job", "code", "words"), BAD_JOBS.values(), ids=BAD_JOBS)
def test_a_bad_job_fails_alone(client, job, code, words):
    jobs = [greedy(3), job | {"id": "bad"}, greedy(3)]
    before, bad, after = client.run_all(jobs, partition=0, validate=False)
    assert (bad.last["id"], bad.finish_reason, bad.error["code"], bad.token_ids) == ("bad", "error", code, [])
    assert [word for word in words if word not in bad.error["message"]] == [], bad.error
    assert len(before.token_ids) == 3
    assert after.token_ids == before.token_ids


def test_a_rejected_job_keeps_its_metadata_and_headers(client):
    job = greedy(top_k="many", metadata={"row": 7})
    stream = client.run(job, headers={"x-request-id": b"r"}, validate=False)
    assert (stream.error["code"], stream.last["metadata"]) == (INVALID, {"row": 7})
    assert dict(stream.messages[-1].headers())["x-request-id"] == b"r"


@pytest.mark.parametrize("name", NO_OBJECTS)
def test_a_record_that_is_no_object_is_a_dead_letter_byte_for_byte(client, name):
    letters = client.follow("dead-letters")
    stream = client.run(NO_OBJECTS[name], key=name, headers={"source": b"billing"})
    assert (stream.last["id"], stream.error["code"]) == (name, INVALID)

    (letter,) = client.wait_until(
        lambda: [each for each in letters if each.key() == name.encode()], "the letter"
    )
    assert letter.value() == NO_OBJECTS[name]
    headers = dict(letter.headers())
    assert headers["source"] == b"billing"
    assert headers["sluice-error"]


@pytest.mark.parametrize("key", [None, b"\xff\x00"], ids=["no key", "binary key"])
def test_a_record_without_a_usable_key_is_answered_under_its_origin(client, key):
    origin = client.publish(b"not JSON", key=key)
    stream = client.answer(origin)
    assert (stream.last["id"], stream.error["code"]) == (origin, INVALID)
