"""The edges of the context, of the KV pool and of the model's defaults."""

import json

from support.jobs import greedy, random_tokens


def test_a_prompt_may_fill_the_context_but_for_one_token(stack):
    stack.start_worker(max_model_len=128)
    fits, too_long = stack.client.run_all([greedy(None, random_tokens(count, 1)) for count in (127, 128)])
    assert (len(fits.token_ids), fits.finish_reason) == (1, "length")
    assert too_long.error["code"] == "context_length_exceeded"


def test_a_job_that_the_whole_pool_cannot_hold_is_refused(stack):
    stack.start_worker(kv_cache_mib=4)
    *refused, small = stack.client.run_all([greedy(1, random_tokens(500, 1)), greedy(500), greedy()])
    assert [(stream.error["code"], stream.token_ids) for stream in refused] == [
        ("context_length_exceeded", [])
    ] * 2
    assert small.finish_reason == "length"


def test_the_models_generation_config_gives_defaults_and_no_ceiling(stack, altered_checkpoint):
    defaults = {"eos_token_id": 2, "max_new_tokens": 20, "top_k": 1}
    stack.start_worker(model=altered_checkpoint("generation_config.json", json.dumps(defaults).encode()))
    by_default, longer = stack.client.run_all([greedy(None, temperature=None), greedy(300)])
    assert len(longer.token_ids) == 300
    assert by_default.token_ids == longer.token_ids[:20]


def test_a_template_of_the_operators_gets_the_jobs_variables(stack):
    stack.start_worker(chat_template="{{ opening }} {{ messages[0].content }}")
    job = greedy(prompt=None, messages=[{"role": "user", "content": "a time"}], logprobs=True)
    templated, plain = stack.client.run_all(
        [
            job | {"chat_template_kwargs": {"opening": "Once upon"}},
            greedy(prompt="Once upon a time", logprobs=True),
        ]
    )
    assert templated.logprobs == plain.logprobs
