"""What workers tell of themselves: KV events in Kafka, and keys in Redis."""

import time

import pytest

from support.jobs import endless, greedy, random_tokens
from support.stack import MODEL_NAME
from support.waiting import wait_until

PROMPT = random_tokens(50, "monitored")
WORKER_FIELDS = {
    *("model", "weights", "version", "state", "started_at", "device", "role", "jobs_done", "jobs_failed"),
    *("output_tokens_per_s", "request_active_slots", "request_total_slots", "num_requests_waiting"),
    *("kv_active_blocks", "kv_total_blocks", "gpu_cache_usage_perc", "gpu_prefix_cache_hit_rate"),
}


def events_of(client, worker_id, kind=None):
    records = [record for record in client.kv_events() if record["worker"] == worker_id]
    assert [record["seq"] - records[0]["seq"] for record in records] == list(range(len(records)))
    assert {record["model"] for record in records} <= {MODEL_NAME}
    return [event for record in records for event in record["events"] if kind in (None, event["type"])]


def stored_events(client, prompt):
    """Runs the prompt on a worker that has run nothing else."""
    worker_id = client.run(greedy(1, prompt)).last["worker"]

    def complete():
        events = events_of(client, worker_id, "BlockStored")
        return len(hashes_of(events)) == len(prompt) // 16 and events

    return wait_until(complete, "the prompt's blocks")


def hashes_of(events):
    return [block for event in events for block in event["block_hashes"]]


def replay(events):
    """The blocks that the events leave cached."""
    blocks = set()
    for event in events:
        if event["type"] == "BlockStored":
            assert blocks.isdisjoint(event["block_hashes"])
            blocks.update(event["block_hashes"])
        elif event["type"] == "BlockRemoved":
            assert blocks.issuperset(event["block_hashes"])
            blocks.difference_update(event["block_hashes"])
        else:
            blocks.clear()
    return blocks


@pytest.fixture
def key(stack):
    return lambda *parts: ":".join((stack.namespace, *parts))


def test_workers_agree_on_hashes_and_show_token_ids_only_on_request(stack):
    worker = stack.start_worker()
    private = stored_events(stack.client, PROMPT)
    worker.stop()
    stack.start_worker(kv_events_token_ids=True, threads=1)
    revealing = stored_events(stack.client, PROMPT)

    assert hashes_of(private) == hashes_of(revealing)
    assert not any("token_ids" in event for event in private)
    assert [token for event in revealing for token in event["token_ids"]] == PROMPT[:48]
    parents = [None] + [event["block_hashes"][-1] for event in private[:-1]]
    assert [(event["parent_block_hash"], event["block_size"]) for event in private] == [
        (p, 16) for p in parents
    ]
    keys = {message.key().decode() for message in stack.client.messages("kv-events")}
    assert keys == {record["worker"] for record in stack.client.kv_events()}


def test_events_and_redis_agree_on_the_cache_through_evictions(stack, redis_client, key):
    stack.start_worker(kv_cache_mib=4)
    streams = stack.client.run_all([greedy(20, random_tokens(50, seed)) for seed in range(8)])
    worker_id = streams[0].last["worker"]

    def agreed_blocks():
        events = events_of(stack.client, worker_id)
        stored = hashes_of(event for event in events if event["type"] == "BlockStored")
        blocks = replay(events)
        return (
            len(set(stored)) == 8 * 4
            and blocks == redis_client.smembers(key("worker", worker_id, "blocks"))
            and blocks
        )

    blocks = wait_until(agreed_blocks, "Redis to agree with the events")
    assert len(blocks) <= int(redis_client.hget(key("worker", worker_id), "kv_total_blocks")) < 8 * 4


def test_a_worker_is_in_redis_from_before_its_first_job_until_it_stops(stack, redis_client, key):
    start = time.time()
    worker = stack.start_worker(max_num_seqs=5, max_model_len=1000)
    ((worker_id, heartbeat),) = redis_client.zrange(key("workers"), 0, -1, withscores=True)
    state = redis_client.hgetall(key("worker", worker_id))
    assert set(state) >= WORKER_FIELDS
    assert int(start) <= float(state["started_at"]) <= time.time()
    assert int(start) <= heartbeat <= time.time()
    assert (state["model"], state["role"], state["request_total_slots"]) == (MODEL_NAME, "both", "5")
    assert redis_client.smembers(key("models")) == {MODEL_NAME}
    assert {"1000", "16"} <= set(redis_client.hvals(key("model", MODEL_NAME)))

    assert stack.client.run(greedy(1, PROMPT)).last["worker"] == worker_id
    wait_until(lambda: redis_client.scard(key("worker", worker_id, "blocks")) == 3, "the cached blocks")
    assert [name for name in redis_client.keys(key("*")) if redis_client.ttl(name) == -1] == []

    assert worker.stop() == 0
    assert redis_client.zrange(key("workers"), 0, -1) == []
    assert redis_client.keys(key("worker", "*")) == []


def test_redis_follows_the_jobs(stack, redis_client, key):
    client = stack.client
    stack.start_worker(max_num_seqs=1, kv_cache_mib=200)
    (worker_id,) = redis_client.zrange(key("workers"), 0, -1)

    def wait_for_state(queue_depth, positive=(), **fields):
        def reached():
            state = redis_client.hgetall(key("worker", worker_id))
            return (
                redis_client.hget(key("queue-depth"), MODEL_NAME) == str(queue_depth)
                and all(state.get(name) == str(value) for name, value in fields.items())
                and all(float(state[name]) > 0 for name in positive)
                and state
            )

        return wait_until(reached, f"a queue of {queue_depth}, {fields}, and some of {positive}")

    client.run(greedy(9000, min_tokens=9000))
    client.run(greedy(1, PROMPT))
    client.wait_for_tokens(client.publish(endless(id="hog", prompt=PROMPT)))
    queued = client.publish_all([greedy(1)] * 200)
    busy = ("output_tokens_per_s", "kv_active_blocks", "num_requests_waiting")
    state = wait_for_state(200, busy, state="ready", jobs_done=1, jobs_failed=1, request_active_slots=1)
    usage = int(state["kv_active_blocks"]) / int(state["kv_total_blocks"])
    assert float(state["gpu_cache_usage_perc"]) == pytest.approx(usage, abs=0.001)
    assert 0 < float(state["gpu_prefix_cache_hit_rate"]) < 1

    client.cancel("hog")
    client.answers(queued)
    wait_for_state(0, request_active_slots=0, num_requests_waiting=0, kv_active_blocks=0)
