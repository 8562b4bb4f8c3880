"""A tiny Qwen3.5, whose recurrent state must be rebuilt, found in the cache, or sent."""

import re

import pytest

from chaos.checker import answer_of
from support.jobs import greedy, random_tokens, sampled
from support.stack import SHORT_SESSION, Stack
from support.tiny_served import save_servable

PROMPT = random_tokens(210, "prompt")
SNAPSHOT = 192  # the last whole block that ends 8 tokens or more before the prompt does
JOB = sampled(80, PROMPT, seed=1, n=2, logprobs=2)
UNCACHED = JOB | {"cache_salt": "shares no block"}


@pytest.fixture(scope="module")
def hybrid(model_dir, tmp_path_factory):
    return save_servable(tmp_path_factory.mktemp("hybrid"), model_dir, family="qwen3_5")


@pytest.fixture
def stack(build, hybrid, kafka, redis, tmp_path):
    with Stack(build, hybrid, kafka, redis, tmp_path) as stack:
        yield stack


def test_after_kill_9_another_worker_goes_on_exactly(stack):
    first = stack.start_worker(*SHORT_SESSION, crawl_after=20)
    origin = stack.client.publish(JOB)
    stack.client.wait_for_tokens(origin, 3)
    first.kill()
    stack.start_worker(block_size=32)
    stream = stack.client.answer(origin)
    assert stream.resumed
    assert answer_of(stream) == answer_of(stack.client.run(UNCACHED))


def test_a_prefill_worker_sends_a_snapshot_that_serves_the_next_turn_too(stack):
    decoder = stack.start_worker(role="decode", log_level="debug", max_local_prefill_length=100)
    expected = answer_of(stack.client.run(UNCACHED))
    stack.start_worker(role="prefill", max_num_batched_tokens=100)
    decoder.wait_for_log("prefill workers: 1")
    stream = stack.client.run(JOB)
    assert answer_of(stream) == expected
    assert stream.usage["cached_tokens"] == 0
    rewritten = stack.client.run(greedy(1, PROMPT[:-4] + random_tokens(20, "turn")))
    assert rewritten.usage["cached_tokens"] == SNAPSHOT

    # These blocks are here already, but not the snapshot at their end.
    shorter = stack.client.run(greedy(1, PROMPT[:140]))
    assert shorter.usage["cached_tokens"] == 0
    assert re.findall(r"a remote prefill brought (\d+) blocks", decoder.log) == ["12", "8"]
    assert "computed here" not in decoder.log


def test_by_default_running_states_take_at_most_half_of_the_pool(stack):
    """Of 256 blocks of 4 KiB, a state takes 6: two layers with 8 KiB of heads and a convolution."""
    assert " 21 sequences at once" in stack.start_worker(kv_cache_mib=1).log
    assert " 30 sequences at once" in stack.start_worker(kv_cache_mib=1, max_num_seqs=30).log
