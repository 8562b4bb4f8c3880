"""The visible effect of each field that steers the choice of a token."""

import math
from collections import Counter

import pytest

from support.jobs import STORY, forced, greedy, sampled

WITH_ALTERNATIVES = {"logprobs": True, "top_logprobs": 20}


def likelier(entry):
    """The log-probabilities of the alternatives that were likelier than the token sampled."""
    return [other["logprob"] for other in entry["top_logprobs"] if other["logprob"] > entry["logprob"]]


def test_temperature_zero_takes_the_likeliest_token_whatever_the_seed(client):
    first, second = client.run_all([greedy(16, seed=seed, **WITH_ALTERNATIVES) for seed in (1, 2)])
    assert first.token_ids == second.token_ids
    assert [likelier(entry) for entry in first.logprobs] == [[]] * 16


def test_a_higher_temperature_samples_less_likely_tokens(client):
    streams = client.run_all([sampled(24, temperature=value, seed=1, logprobs=True) for value in (0.2, 1, 3)])
    cold, warm, hot = (sum(entry["logprob"] for entry in stream.logprobs) for stream in streams)
    assert cold > warm > hot


def test_a_seed_fixes_the_answer_and_zero_is_a_seed(client):
    zero, zero_again, one = client.run_all([sampled(16, seed=seed) for seed in (0, 0, 1)])
    assert zero.token_ids == zero_again.token_ids != one.token_ids
    assert (zero.last["seed"], one.last["seed"]) == (0, 1)


def test_a_job_without_a_seed_draws_one_and_reports_it(client):
    first, second = client.run_all([sampled(24)] * 2)
    assert first.token_ids != second.token_ids
    assert client.run(sampled(24, seed=first.last["seed"])).token_ids == first.token_ids


@pytest.mark.parametrize(
    ("field", "allows"),
    [
        ({"top_k": 3}, lambda entry: len(likelier(entry)) < 3),
        ({"top_p": 0.4}, lambda entry: sum(map(math.exp, likelier(entry))) < 0.4),
        (
            {"min_p": 0.3},
            lambda entry: all(math.exp(entry["logprob"] - top) > 0.3 for top in likelier(entry)),
        ),
    ],
    ids=["top_k", "top_p", "min_p"],
)
def test_a_filter_keeps_only_the_tokens_that_it_allows(client, field, allows):
    job = sampled(32, seed=1, **WITH_ALTERNATIVES)
    filtered, free = client.run_all([job | field, job])
    assert all(map(allows, filtered.logprobs))
    assert any(map(likelier, filtered.logprobs)), "the filter left no choice"
    assert not all(map(allows, free.logprobs))


@pytest.mark.parametrize(
    ("field", "times"),
    [("presence_penalty", lambda count: min(count, 1)), ("frequency_penalty", lambda count: count)],
)
def test_a_penalty_is_subtracted_for_the_answers_own_tokens(client, field, times):
    stream = client.run(greedy(48, **{field: 1.5}, **WITH_ALTERNATIVES))
    counts = Counter()
    for entry in stream.logprobs:
        best = max(
            entry["top_logprobs"], key=lambda each: each["logprob"] - 1.5 * times(counts[each["token"]])
        )
        assert entry["token"] == best["token"]
        counts[entry["token"]] += 1
    assert any(map(likelier, stream.logprobs)), "the penalty changed nothing"


def test_the_repetition_penalty_covers_the_prompt_and_the_answer(client, tokenizer):
    prompt = tokenizer.encode(STORY).ids
    plain, penalised = client.run_all([greedy(32), greedy(32, repetition_penalty=50)])
    assert len(set(plain.token_ids) - set(prompt)) < 32
    assert len(set(penalised.token_ids) - set(prompt)) == 32


def test_logit_bias_bans_a_token(client):
    (usual,) = client.run(greedy(1)).token_ids
    assert client.run(greedy(1, logit_bias={str(usual): -100})).token_ids != [usual]


def test_a_repeated_token_and_the_last_token_both_arrive(client, tokenizer):
    water = tokenizer.token_to_id("water")
    stream = client.run(forced(water, 3))
    assert (stream.token_ids, stream.text, stream.finish_reason) == ([water] * 3, "water" * 3, "length")


def test_choices_differ_and_each_ends_by_itself(client):
    stream = client.run(sampled(12, n=3, seed=5))
    choices = [stream.choice(index) for index in range(3)]
    assert [(len(choice.token_ids), choice.finish_reason) for choice in choices] == [(12, "length")] * 3
    assert len({choice.text for choice in choices}) == 3
    assert stream.usage["completion_tokens"] == 36
    assert choices[0].text == client.run(sampled(12, seed=5)).text


def test_log_probabilities_come_for_every_token_and_only_on_request(client):
    asked, unasked = client.run_all([greedy(10, logprobs=True, top_logprobs=4), greedy(10)])
    assert unasked.logprobs == []
    assert "".join(entry["token"] for entry in asked.logprobs) == asked.text
    for entry in asked.logprobs:
        alternatives = [other["logprob"] for other in entry["top_logprobs"]]
        assert len(alternatives) == 4
        assert alternatives == sorted(alternatives, reverse=True)
        assert bytes(entry["bytes"]).decode() == entry["token"]


def test_broken_characters_are_replaced_as_the_tokenizer_replaces_them(client, tokenizer):
    jobs = [sampled(40, "日本語の文章です。今日は", temperature=2, top_k=100, seed=seed) for seed in range(8)]
    streams = client.run_all(jobs)
    assert [stream.text for stream in streams] == [tokenizer.decode(stream.token_ids) for stream in streams]
    assert any("\ufffd" in stream.text for stream in streams)
