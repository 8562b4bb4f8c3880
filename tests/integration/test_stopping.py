"""The fields that say where an answer ends, and what of it is text."""

import pytest

from support.jobs import STORY, chat, forced, greedy

END_TOKEN = 2


@pytest.fixture
def water(tokenizer):
    return tokenizer.token_to_id("water")


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_new_tokens"])
def test_each_spelling_of_max_tokens_limits_the_answer(client, name):
    stream = client.run(greedy(None) | {name: 5})
    assert (len(stream.token_ids), stream.finish_reason) == (5, "length")


@pytest.mark.parametrize(("room", "expected"), [(3, 3), (0, 1), (-2, 1)])
def test_max_length_counts_the_prompt_and_leaves_one_token(client, tokenizer, room, expected):
    stream = client.run(greedy(None, max_length=len(tokenizer.encode(STORY)) + room))
    assert len(stream.token_ids) == expected


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("strings", [["ter", "at"], ["at", "ter"]])
def test_the_stop_string_that_ends_first_wins(client, water, strings, streamed):
    stream = client.run(forced(water, stop=strings, stream=streamed))
    assert (stream.text, stream.token_ids) == ("w", [water])
    assert (stream.finish_reason, stream.last["stop_reason"]) == ("stop", "at")


def test_a_stop_string_matches_across_tokens_and_may_be_kept(client, water):
    cut, kept = client.run_all(
        [forced(water, stop="erwa", include_stop_str_in_output=keep) for keep in (False, True)]
    )
    assert (cut.text, kept.text) == ("wat", "waterwa")


def test_text_held_back_for_a_stop_string_arrives_at_the_end(client, water):
    assert client.run(forced(water, 2, stop="terminal")).text == "waterwater"


def test_min_tokens_outlasts_a_stop_string(client):
    job = greedy(80, "def add(a, b):", stop=["\n"])
    short, long = client.run_all([job, job | {"min_tokens": 50}])
    assert len(short.token_ids) < 50 <= len(long.token_ids)


def test_min_tokens_holds_off_the_end_token(client):
    stream = client.run(forced(END_TOKEN, 20, min_tokens=6, ignore_eos=False))
    assert (stream.token_ids.index(END_TOKEN), stream.finish_reason) == (6, "stop")


def test_a_stop_token_ends_the_answer_and_is_the_reason(client):
    tokens = client.run(greedy()).token_ids
    stream = client.run(greedy(stop_token_ids=[tokens[3]]))
    assert stream.token_ids == tokens[: tokens.index(tokens[3]) + 1]
    assert (stream.finish_reason, stream.last["stop_reason"]) == ("stop", tokens[3])


def test_ignore_eos_goes_on_past_the_end_token(client):
    job = chat("What is the capital of France?", 30)
    ended, continued = client.run_all([job, job | {"ignore_eos": True}])
    assert ended.token_ids[-1] == END_TOKEN
    assert continued.token_ids[: len(ended.token_ids)] == ended.token_ids
    assert (len(continued.token_ids), continued.finish_reason) == (30, "length")


def test_special_tokens_are_text_only_on_request(client):
    skipped, shown = client.run_all([forced(END_TOKEN, 2), forced(END_TOKEN, 2, skip_special_tokens=False)])
    assert (skipped.text, shown.text) == ("", "<|im_end|><|im_end|>")
