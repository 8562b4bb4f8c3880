"""The prompt's token counts at the start of a stream on Kafka."""


def test_only_a_job_that_asks_has_the_counts_on_its_first_record(toy_fleet):
    job = {"prompt": "cat dog " * 40, "max_tokens": 4, "ignore_eos": True}
    plain = toy_fleet.client.run(job)
    assert not any("prompt_usage" in record for record in plain.records)
    first, *rest, last = toy_fleet.client.run(job | {"prompt_usage": True}).records
    assert first["prompt_usage"] | {"completion_tokens": 4} == last["usage"]
    assert first["prompt_usage"]["cached_tokens"] > 0
    assert not any("prompt_usage" in record for record in [*rest, last])
