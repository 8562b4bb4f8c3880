"""A tiny Gemma 3 with prompts of many windows, in a pool that holds them only if windows are released."""

import re

import pytest

from chaos.checker import answer_of
from support.jobs import greedy, random_tokens, sampled
from support.metrics import metric
from support.stack import Stack
from support.tiny_served import save_servable

BLOCK = 16
# A block has one of the three layers, and takes 4 KiB. Each window holds 2 blocks, its row's, and a step's 4.
SMALL = {"kv_cache_mib": 1, "max_num_batched_tokens": 4 * BLOCK}
LONGEST = (256 - 2 * 7) * BLOCK
DOCUMENT = random_tokens(2000, "document")
JOBS = [sampled(30, DOCUMENT + random_tokens(20, seed), seed=seed, logprobs=2) for seed in range(2)]


@pytest.fixture(scope="module")
def gemma(model_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma")
    return save_servable(folder, model_dir, family="gemma3_text", max_position_embeddings=8192)


@pytest.fixture
def stack(build, gemma, kafka, redis, tmp_path):
    with Stack(build, gemma, kafka, redis, tmp_path) as stack:
        yield stack


@pytest.fixture(scope="module")
def expected(build, gemma, kafka, tmp_path_factory):
    """Each prompt is computed in one step, with no cache."""
    with Stack(build, gemma, kafka, None, tmp_path_factory.mktemp("plain")) as stack:
        stack.start_worker("--no-enable-prefix-caching", max_num_batched_tokens=2048)
        return [answer_of(stack.client.run(job)) for job in JOBS]


def test_the_limits_the_hits_and_the_events_are_those_of_the_released_windows(stack, expected):
    worker = stack.start_worker(http=0, **SMALL)
    assert f"1 MiB of KV cache ({LONGEST} tokens)" in worker.log
    assert metric(worker, "vllm:cache_config_info", 'num_gpu_blocks="256"') == 1
    streams = [stack.client.run(job) for job in JOBS]
    assert [answer_of(stream) for stream in streams] == expected
    assert [stream.usage["cached_tokens"] for stream in streams] == [0, len(DOCUMENT)]

    def stored():
        events = [event for record in stack.client.kv_events() for event in record["events"]]
        return sum(len(event["block_hashes"]) for event in events if event["type"] == "BlockStored")

    stack.client.wait_until(
        lambda: stored() == len(DOCUMENT) // BLOCK + 2 * 3, "an event for each whole block"
    )

    prompt = random_tokens(LONGEST, "longest")
    assert len(stack.client.run(greedy(50, prompt[:-40])).token_ids) == 40
    assert stack.client.run(greedy(1, prompt)).error["code"] == "context_length_exceeded"


def test_a_stream_goes_on_exactly_on_another_worker(stack, expected):
    first = stack.start_worker(crawl_after=34, speculative_tokens=0, **SMALL)
    origin = stack.client.publish(JOBS[0])
    stack.client.wait_for_tokens(origin)
    assert first.stop() == 0
    stack.start_worker(**SMALL)
    stream = stack.client.answer(origin)
    assert stream.resumed
    assert answer_of(stream) == expected[0]


def test_a_prefill_worker_sends_what_a_hit_needs(stack, expected):
    stack.start_worker(role="prefill", kv_cache_mib=1, max_num_batched_tokens=100)
    decoder = stack.start_worker(role="decode", log_level="debug", **SMALL)
    decoder.wait_for_log("prefill workers: 1")
    streams = [stack.client.run(job) for job in JOBS]
    assert [answer_of(stream) for stream in streams] == expected
    assert "computed here" not in decoder.log
    # The second job has no hit of its own, since only the first one's last window came. It lacks one block.
    assert re.findall(r"a remote prefill brought (\d+) blocks", decoder.log) == ["126", "1"]
    assert [stream.usage["cached_tokens"] for stream in streams] == [0, len(DOCUMENT)]
