"""A worker's keys, in a real Redis that is flushed, restarted, frozen and full."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from redis import Redis

from support.services import Service
from support.waiting import wait_until

OUTAGE = "cannot use Redis"
RECOVERY = "is back"


class Heartbeat:
    """tests/tools/heartbeat_driver, from the moment that it has settled."""

    def __init__(self, program, folder, url, name, model, weights, role):
        self.log_path = folder / f"{name}.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [program, url, name, model, weights, role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert self.process.stdout.readline() == "settled\n", self.log

    @property
    def log(self):
        return self.log_path.read_text()

    def tell(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ok\n", self.log

    def leave(self):
        assert self.process.communicate(timeout=30)[0] == "left\n"
        assert self.process.returncode == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def wait_for_one_outage_to_end(self):
        wait_until(lambda: RECOVERY in self.log, "the recovery line")
        assert [OUTAGE in line for line in self.log.splitlines()] == [True, False], self.log


@pytest.fixture
def server(tmp_path):
    with Service("redis", tmp_path) as service:
        yield service


@pytest.fixture
def redis(server):
    with Redis.from_url(server.address, decode_responses=True) as client:
        yield client


@pytest.fixture
def start(build, tmp_path, server):
    started = []

    def start_heartbeat(name="a", model="m", weights="aa", url=server.address, role="both"):
        started.append(
            Heartbeat(build / "tests/tools/heartbeat_driver", tmp_path, url, name, model, weights, role)
        )
        return started[-1]

    yield start_heartbeat
    for heartbeat in started:
        if heartbeat.process.returncode is None:
            heartbeat.leave()


@contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def wait_for_blocks(redis, numbers, worker="a"):
    key = f"llm:worker:{worker}:blocks"
    hashes = {f"{number:016x}" for number in numbers}
    wait_until(lambda: redis.scard(key) == len(hashes) and redis.smembers(key) == hashes, "the blocks")


def calls(redis, command):
    return redis.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def test_the_keys_are_there_when_it_settles(redis, start):
    start(model="org/a model %s\r\n")
    assert redis.zscore("llm:workers", "a") == pytest.approx(redis.time()[0], abs=6)
    assert redis.hget("llm:worker:a", "state") == "starting"
    assert redis.smembers("llm:models") == {"org/a model %s\r\n"}
    assert redis.hgetall("llm:queue-depth") == {"org/a model %s\r\n": "0"}
    assert redis.hgetall("llm:queue:org/a model %s\r\n") == {
        "interactive": "0",
        "batch": "0",
        "oldest_age_s": "0.0",
    }


def test_the_workers_hash_follows_its_status(redis, start):
    worker = start()
    engine = {"running_sequences": 3, "waiting_sequences": 4, "active_blocks": 250}
    totals = {"prompt_tokens": 80, "cached_tokens": 32, "jobs_done": 7, "jobs_failed": 1}
    worker.tell(status={"state": "ready", "queued_jobs": 9, "oldest_queued_ms": 1500, **engine, **totals})
    wait_until(lambda: redis.hget("llm:worker:a", "state") == "ready", "the new state")
    fields = redis.hgetall("llm:worker:a")
    assert int(fields.pop("started_at")) == pytest.approx(time.time(), abs=100)
    assert fields.pop("version")
    assert float(fields.pop("prompt_tokens_per_s")) * 0.4 == pytest.approx(
        float(fields.pop("cached_tokens_per_s")), abs=0.01
    )
    assert fields == {
        "model": "m",
        "weights": "aa00000000000000",
        "adapters": "",
        "state": "ready",
        "device": "cpu",
        "role": "both",
        "jobs_done": "7",
        "jobs_failed": "1",
        "prompt_tokens": "80",
        "cached_tokens": "32",
        "output_tokens": "0",
        "preemptions": "0",
        "remote_prefills": "0",
        "remote_prefills_failed": "0",
        "remote_blocks": "0",
        "output_tokens_per_s": "0.000",
        "request_active_slots": "3",
        "request_total_slots": "64",
        "num_requests_waiting": "4",
        "kv_active_blocks": "250",
        "kv_total_blocks": "1000",
        "gpu_cache_usage_perc": "0.250",
        "gpu_prefix_cache_hit_rate": "0.400",
        "context_length": "8192",
        "block_size": "16",
        "queued_jobs": "9",
        "queued_batch_jobs": "0",
        "oldest_queued_at": "1.500",
    }
    worker.tell(status={"output_tokens": 100})
    speed = wait_until(lambda: float(redis.hget("llm:worker:a", "output_tokens_per_s")), "a speed")
    assert 0 < speed <= 200


def test_blocks_follow_events_without_rebuilds(redis, start):
    worker = start()
    worker.tell(store=[0, 2500])
    wait_for_blocks(redis, range(2500))
    worker.tell(store=[2500, 100], remove=[2400, 150])
    wait_for_blocks(redis, [*range(2400), *range(2550, 2600)])
    assert calls(redis, "rename") == 0
    worker.tell(remove=[0, 2600])
    wait_for_blocks(redis, [])
    assert worker.log == ""


def test_keys_are_whole_again_after_a_flush_or_an_expiry(redis, start):
    worker = start()
    worker.tell(store=[0, 5000])
    wait_for_blocks(redis, range(5000))
    keys = set(redis.keys())
    redis.flushall()
    worker.tell(store=[5000, 1])
    wait_for_blocks(redis, range(5001))
    wait_until(lambda: set(redis.keys()) >= keys, "every key")
    redis.expire("llm:worker:a:blocks", 0)
    wait_for_blocks(redis, range(5001))
    assert worker.log == ""


def test_redis_may_start_late_and_restart(server, redis, start):
    server.stop()
    worker = start()
    assert "Connection refused" in worker.log
    worker.tell(store=[0, 10])
    server.start()
    wait_for_blocks(redis, range(10))
    worker.wait_for_one_outage_to_end()

    # It comes back with an old set of the right size.
    redis.persist("llm:worker:a:blocks")
    redis.save()
    server.kill()
    worker.tell(store=[10, 5], remove=[0, 5])
    server.start()
    wait_for_blocks(redis, range(5, 15))
    wait_until(lambda: worker.log.count(RECOVERY) == 2, "the second recovery")
    assert worker.log.count(OUTAGE) == 2


def test_a_frozen_redis_blocks_nothing(server, redis, start):
    worker = start()
    with frozen(server):
        for first in range(0, 50_000, 1000):
            worker.tell(store=[first + 1000, 1000], remove=[first, 1000], status={"state": "ready"})
        wait_until(lambda: "does not answer" in worker.log, "the warning")
    wait_for_blocks(redis, range(50_000, 51_000))
    worker.wait_for_one_outage_to_end()
    with frozen(server):
        worker.leave()


def test_a_full_redis_is_one_outage(redis, start):
    redis.config_set("maxmemory", 1)
    worker = start()
    assert "OOM" in worker.log
    wait_until(lambda: calls(redis, "ping") >= 2, "another try")
    redis.config_set("maxmemory", 0)
    worker.wait_for_one_outage_to_end()
    assert redis.exists("llm:worker:a")


def test_users_passwords_and_databases(server, redis, start):
    host = server.address.removeprefix("redis://").replace("127.0.0.1", "localhost")
    redis.execute_command("ACL", "SETUSER", "me", "on", ">hush@/%", "~llm:*", "+@all")
    redis.config_set("requirepass", "hush")
    named = start("named", url=f"redis://me:hush%40%2F%25@{host}/2")
    plain = start("plain", url=f"redis://:hush@{host}")
    wrong = start("wrong", url=f"redis://:hushed@{host}")
    missing = start("missing", url=f"redis://{host}")
    assert named.log == plain.log == ""
    assert "does not accept the user and password" in wrong.log and "hush" not in wrong.log
    assert "NOAUTH" in missing.log
    assert redis.zrange("llm:workers", 0, -1) == ["plain"]
    with Redis.from_url(f"redis://:hush@{host}/2") as other_database:
        assert other_database.zrange("llm:workers", 0, -1) == [b"named"]


def test_the_living_forget_the_dead_and_the_last_ones_keys_expire(server, redis, start):
    """Database 1 has a worker that nobody outlives."""
    survivor, twin, other = start("a"), start("b", weights="bb"), start("c", model="other")
    alone = start("alone", url=f"{server.address}/1")
    now_ms = redis.time()[0] * 1000
    survivor.tell(status={"queued_jobs": 2, "oldest_queued_ms": now_ms - 100_000})
    twin.tell(status={"queued_jobs": 5, "oldest_queued_ms": now_ms - 500_000}, store=[0, 3])
    alone.tell(store=[0, 3])
    wait_until(lambda: redis.hgetall("llm:queue-depth") == {"m": "7", "other": "0"}, "the sums")
    assert 500 <= float(redis.hget("llm:queue:m", "oldest_age_s")) < 600
    assert redis.hgetall("llm:model:m") == {
        "context_length": "8192",
        "block_size": "16",
        "fingerprints": "aa00000000000000,bb00000000000000",
        "adapters": "",
        "workers": "2",
    }
    wait_for_blocks(redis, range(3), "b")
    with Redis.from_url(f"{server.address}/1", decode_responses=True) as lonely:
        wait_for_blocks(lonely, range(3), "alone")
        for worker in (twin, other, alone):
            worker.kill()
        wait_until(lambda: not lonely.keys(), "every key to expire")
    left = {"llm:workers", "llm:worker:a", "llm:queue-depth", "llm:queue:m", "llm:models", "llm:model:m"}
    wait_until(lambda: set(redis.keys()) - {"llm:tally"} == left, "the dead workers' keys to go")
    wait_until(lambda: redis.zrange("llm:workers", 0, -1) == ["a"], "the dead to be pruned")
    assert redis.hgetall("llm:queue-depth") == {"m": "2"}
    assert 100 <= float(redis.hget("llm:queue:m", "oldest_age_s")) < 500
    assert redis.smembers("llm:models") == {"m"}
    assert redis.hget("llm:model:m", "fingerprints") == "aa00000000000000"


def test_queues_are_split_by_priority_and_leave_prefill_workers_out(redis, start):
    start("p", role="prefill").tell(status={"queued_jobs": 100})
    start("a").tell(status={"queued_jobs": 5, "queued_batch_jobs": 2})
    start("b", role="decode").tell(status={"queued_jobs": 4, "queued_batch_jobs": 4})
    wait_until(lambda: redis.hgetall("llm:queue-depth") == {"m": "9"}, "the sum")
    assert redis.hmget("llm:queue:m", "interactive", "batch") == ["3", "6"]
    assert (redis.hget("llm:worker:p", "role"), redis.hget("llm:model:m", "workers")) == ("prefill", "2")


def test_most_heartbeats_read_no_other_worker(redis, start):
    worker = start()
    started = time.monotonic()
    redis.config_resetstat()
    for done in range(1, 101):
        worker.tell(status={"jobs_done": done})
    wait_until(lambda: redis.hget("llm:worker:a", "jobs_done") == "100", "the last heartbeat")
    assert calls(redis, "zrange") <= 1 + (time.monotonic() - started) / 0.9


def test_leaving_removes_the_keys_at_once(redis, start):
    first, second = start("a"), start("b", model="other")
    second.tell(store=[0, 3])
    wait_for_blocks(redis, range(3), "b")
    second.tell(store=[3, 20_000])
    second.leave()
    assert redis.keys("llm:worker:b*") == redis.keys("*other") == []
    assert redis.smembers("llm:models") == {"m"}
    first.leave()
    assert redis.keys() == []
