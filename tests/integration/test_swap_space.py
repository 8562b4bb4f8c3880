"""The host tier, behind a KV pool that holds one prompt at a time."""

from support.jobs import greedy, random_tokens
from support.waiting import wait_until

PROMPTS = [random_tokens(130, seed) for seed in range(3)]
BLOCKS_EACH = 8


def replay_tiers(records):
    tiers = {"CPU": set(), "SWAP": set()}
    for event in (event for record in records for event in record["events"] if "medium" in event):
        blocks = tiers[event["medium"]]
        if event["type"] == "BlockStored":
            assert blocks.isdisjoint(event["block_hashes"])
        else:
            assert blocks.issuperset(event["block_hashes"])
        blocks.symmetric_difference_update(event["block_hashes"])
    return tiers


def test_evicted_prompts_come_back_from_the_host_with_the_same_answers(stack, redis_client):
    stack.start_worker(kv_cache_mib=4, swap_space=0.1)
    cold, warm = (
        [stack.client.run(greedy(4, prompt, logprobs=True)) for prompt in PROMPTS] for _ in range(2)
    )
    assert [stream.usage["cached_tokens"] for stream in cold + warm] == [0] * 3 + [16 * BLOCKS_EACH] * 3
    assert [stream.logprobs for stream in warm] == [stream.logprobs for stream in cold]

    key = f"{stack.namespace}:worker:{cold[0].last['worker']}"

    def agreed_tiers():
        tiers = replay_tiers(stack.client.kv_events())
        return tiers["CPU"] | tiers["SWAP"] == redis_client.smembers(f"{key}:blocks") and (
            len(tiers["SWAP"]) == len(PROMPTS) * BLOCKS_EACH and tiers
        )

    tiers = wait_until(agreed_tiers, "every block to have reached the host, and Redis to agree")
    assert (
        BLOCKS_EACH <= len(tiers["CPU"]) <= int(redis_client.hget(key, "kv_total_blocks")) < 2 * BLOCKS_EACH
    )
