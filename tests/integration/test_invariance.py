"""An answer does not depend on its batch, the cache, preemption or the number of threads."""

import pytest

from support.jobs import chat, greedy, random_tokens, sampled

MIXED_JOBS = [
    job | {"logprobs": True}
    for job in [
        greedy(20),
        chat("Name three rivers."),
        sampled(30, seed=1, top_p=0.9, repetition_penalty=1.2),
        sampled(12, random_tokens(300, "mixed"), seed=2, min_p=0.05),
        sampled(25, "def main():", seed=3, frequency_penalty=1, stop=["return"]),
        greedy(5, [504]),
    ]
]


def outcomes(streams):
    """Equal log-probabilities show equal logits, where equal tokens would hide a small difference."""
    return [(stream.token_ids, stream.text, stream.finish_reason, stream.logprobs) for stream in streams]


@pytest.fixture(scope="module")
def alone(client):
    return outcomes(client.run(job | {"cache_salt": f"alone {n}"}) for n, job in enumerate(MIXED_JOBS))


def test_a_batch_gives_the_answers_of_each_job_alone(client, alone):
    assert outcomes(client.run_all(MIXED_JOBS * 2)) == alone * 2


def test_other_threads_chunks_and_blocks_give_the_same_answers(stack, alone):
    stack.start_worker(threads=1, max_num_batched_tokens=37, max_num_seqs=4, block_size=32)
    assert outcomes(stack.client.run_all(MIXED_JOBS)) == alone


def test_a_long_prompt_gets_the_same_answer_from_the_cache(client):
    job = greedy(prompt=random_tokens(3000, "long"), logprobs=True)
    streams = [client.run(job) for _ in range(3)]
    assert outcomes(streams) == outcomes(streams[:1]) * 3
    assert [stream.usage["cached_tokens"] for stream in streams] == [0, 2992, 2992]


def test_a_prompt_that_exactly_fills_cached_blocks_gets_the_same_answer(client):
    job = greedy(prompt=random_tokens(64, "whole blocks"), logprobs=True)
    fresh, cached = client.run(job), client.run(job)
    assert outcomes([cached]) == outcomes([fresh])
    assert 48 <= cached.usage["cached_tokens"] < 64


def test_only_jobs_of_one_salt_share_the_cache(client):
    job = greedy(1, random_tokens(40, "salted"))
    streams = [client.run(job | {"cache_salt": salt}) for salt in ("a", "b", None, "a")]
    assert [stream.usage["cached_tokens"] for stream in streams] == [0, 0, 0, 32]


def test_prefix_caching_can_be_turned_off(stack):
    stack.start_worker("--no-enable-prefix-caching")
    job = greedy(1, random_tokens(40, "uncached"))
    assert [stack.client.run(job).usage["cached_tokens"] for _ in range(2)] == [0, 0]


def test_jobs_that_outgrow_the_pool_together_get_the_same_answers(stack, client):
    """4 MiB hold 176 tokens: the six prompts at once, but only two whole answers."""
    jobs = [
        sampled(60, random_tokens(10, seed), seed=seed, presence_penalty=1, logprobs=True)
        for seed in range(6)
    ]
    stack.start_worker(kv_cache_mib=4)
    assert outcomes(stack.client.run_all(jobs, partition=0)) == outcomes(client.run_all(jobs))

    def has_repeat():
        events = [event for record in stack.client.kv_events() for event in record["events"]]
        stored = [block for each in events if each["type"] == "BlockStored" for block in each["block_hashes"]]
        return len(set(stored)) < len(stored)

    stack.client.wait_until(has_repeat, "a block that was computed twice, as after a preemption")
