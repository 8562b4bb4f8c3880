"""A tiny DeepSeek V4, whose entries and unfinished runs must be found in the cache or rebuilt."""

from chaos.checker import answer_of
from support.jobs import random_tokens, sampled
from support.stack import SHORT_SESSION, Stack
from support.tiny_served import save_servable

JOB = sampled(60, random_tokens(210, "prompt"), seed=1, n=2, logprobs=2)


def test_answers_are_the_same_from_the_cache_and_after_kill_9(build, model_dir, kafka, redis, tmp_path):
    model = save_servable(tmp_path / "model", model_dir, family="deepseek_v4")
    with Stack(build, model, kafka, redis, tmp_path) as stack:
        first = stack.start_worker(
            *SHORT_SESSION, "--no-enable-prefix-caching", speculative_tokens=0, crawl_after=20
        )
        origin = stack.client.publish(JOB)
        stack.client.wait_for_tokens(origin, 3)
        first.kill()
        stack.start_worker(block_size=32, max_num_batched_tokens=50)
        resumed = stack.client.answer(origin)
        cached = stack.client.run(JOB)
        assert resumed.resumed
        assert cached.usage["cached_tokens"] >= 192
        assert answer_of(cached) == answer_of(resumed)
