"""For each family, a stream goes on exactly after kill -9. It is too long for CI: `make test-families`."""

import pytest

from chaos.checker import answer_of
from support.families import FAMILIES, FEATURES
from support.jobs import random_tokens, sampled
from support.stack import SHORT_SESSION, Stack
from support.tiny_served import VOCABULARY, save_servable

JOB = sampled(80, random_tokens(150, "prompt"), seed=1, n=2, logprobs=2)


@pytest.mark.parametrize("family", FAMILIES)
def test_after_kill_9_and_from_the_cache(build, model_dir, kafka, tmp_path, family):
    changes = FEATURES.get(family, {})
    if "vocab_size_per_layer_input" in FAMILIES[family].get("text_config", {}):
        changes = changes | {"vocab_size_per_layer_input": VOCABULARY}
    model = save_servable(tmp_path / "model", model_dir, family=family, **changes)
    with Stack(build, model, kafka, None, tmp_path) as stack:
        first = stack.start_worker(*SHORT_SESSION, crawl_after=20, max_num_batched_tokens=37)
        origin = stack.client.publish(JOB)
        stack.client.wait_for_tokens(origin, 3)
        first.kill()
        stack.start_worker()
        resumed = stack.client.answer(origin)
        assert resumed.resumed

        cached = stack.client.run(JOB)
        alone = stack.client.run(JOB | {"cache_salt": "nothing is cached"})
        assert cached.usage["cached_tokens"] >= 128
        assert alone.usage["cached_tokens"] == 0
        assert answer_of(resumed) == answer_of(cached) == answer_of(alone)
