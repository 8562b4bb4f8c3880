"""Measures a fleet with routing by prefix and load, beside the same workers taking turns."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench.footprint import peak_memory_bytes
from support.jobs import greedy, random_tokens
from support.load import flood, jobs_by_worker, run_in_flight
from support.services import Service
from support.stack import MODEL_NAME, Stack
from support.waiting import wait_until

ROUTERS = ["kv", "round-robin"]
WORKERS = 3
PREFIX_TOKENS = 1024
PREFIXES = 18
CACHED_PREFIXES = 8  # in each worker
IN_FLIGHT = 12
FULL_POOL_MIB = 256  # which the batch jobs fill, so that memory differs only by what the backlog costs
KV_BYTES_PER_TOKEN = 23040  # of SmolLM2-135M


class Bench:
    def __init__(self, options, folder, kafka, redis):
        self.build = options.build.resolve()
        self.redis = redis
        self._stack_arguments = (self.build, options.model, kafka, redis, folder)

    @contextmanager
    def fleet(self, count, **options):
        with Stack(*self._stack_arguments, validate=False) as stack:
            for _ in range(count):
                stack.start_worker(partitions=None, speculative_tokens=0, **options)
            stack.client.wait_for_members(count)
            run_in_flight(stack.client, [greedy(2, random_tokens(64, -seed)) for seed in range(24)], 6)
            yield stack


def on_prefixes(prefixes):
    fresh = random.randrange(1 << 30)
    return [
        greedy(8, random_tokens(PREFIX_TOKENS, fresh + prefix) + random_tokens(16, fresh - 1 - number))
        for number, prefix in enumerate(prefixes)
    ]


def shared_cache(bench):
    print(f"{PREFIXES} cold prefixes of {PREFIX_TOKENS} tokens, of which each worker holds {CACHED_PREFIXES}")
    pool_mib = CACHED_PREFIXES * PREFIX_TOKENS * KV_BYTES_PER_TOKEN >> 20
    order = random.choices(range(PREFIXES), k=360)
    rows = []
    for router in ROUTERS:
        with bench.fleet(WORKERS, threads=1, router=router, kv_cache_mib=pool_mib) as stack:
            start = time.monotonic()
            streams = run_in_flight(stack.client, on_prefixes(order), IN_FLIGHT)
            rate = len(streams) / (time.monotonic() - start)
        hits = sum(stream.usage["cached_tokens"] for stream in streams) / (len(streams) * PREFIX_TOKENS)
        first_ms = median(stream.last["timings"]["first_token_ms"] for stream in streams)
        rows.append((rate, first_ms))
        print(
            f"  {router:<12} {hits:.1%} from cache, {rate:.1f} jobs/s, median first token {first_ms:.0f} ms"
        )
    print(f"  throughput {rows[0][0] / rows[1][0]:.1f}x, first token {rows[1][1] / rows[0][1]:.1f}x sooner")


def hot_prefix(bench):
    print("One hot prefix")
    for router in ROUTERS:
        with bench.fleet(WORKERS, threads=1, router=router) as stack:
            counts = jobs_by_worker(run_in_flight(stack.client, on_prefixes([0] * 180), IN_FLIGHT))
        shares = max(counts.values()) * WORKERS / counts.total()
        print(f"  {router:<12} the busiest worker has {shares:.2f} times its share")


def first_token_s(client, job):
    """As the client sees it, and how much of that the engine took."""
    start = time.monotonic()
    origin = client.publish(job)
    client.wait_for_tokens(origin)
    seconds = time.monotonic() - start
    timings = client.answer(origin).last["timings"]
    return seconds, (timings["first_token_ms"] - timings["queue_ms"]) / 1000


def wait_for_field(redis, key, field, least):
    wait_until(lambda: float(redis.hget(key, field) or 0) >= least, f"{field} to reach {least}")


def batch_backlog(bench):
    print("A short interactive job behind batch jobs, on one worker")
    for count in (1000, 100_000):
        with bench.fleet(1, kv_cache_mib=FULL_POOL_MIB) as stack, bench.redis.client() as redis:
            job = greedy(2000, random_tokens(32, 0), priority="batch", temperature=1)
            start = time.monotonic()
            flood(stack, "requests", count, job)
            key = f"{stack.namespace}:queue:{MODEL_NAME}"
            wait_for_field(redis, key, "batch", count - 256)
            queued_s = time.monotonic() - start
            waits = [
                first_token_s(stack.client, greedy(2, random_tokens(20, seed)))[0] for seed in range(1, 10)
            ]
            (worker,) = redis.keys(f"{stack.namespace}:worker:w0-????????")
            wait_for_field(redis, worker, "gpu_cache_usage_perc", 0.95)
            memory = peak_memory_bytes(stack.workers[0].process.pid) / (1 << 20)
        print(
            f"  {count:>7,} queued in {queued_s:.1f} s: first token in {median(waits):.2f} s, at worst "
            f"{max(waits):.2f} s; peak memory {memory:.0f} MiB"
        )


def idle_latency(bench):
    print("An idle fleet's first token")
    for router in ROUTERS:
        with bench.fleet(WORKERS, threads=1, router=router) as stack:
            times = [first_token_s(stack.client, greedy(1, random_tokens(40, seed))) for seed in range(400)][
                200:
            ]
        whole, added = (1000 * median(each) for each in zip(*((a, a - b) for a, b in times), strict=True))
        print(f"  {router:<12} {whole:.1f} ms, of which {added:.1f} ms is not the engine's")


def scaling(bench):
    print("Simulated workers: one decision's time, and the share of reusable prefix tokens found in cache")
    for workers in (10, 100, 1000):
        for router in ROUTERS:
            command = [bench.build / "tests/tools/simulate_fleet", bench.redis.address, str(workers), router]
            result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            print(
                f"  {workers:>4} workers, {router:<12} median {result['median_ms']:.2f} ms, "
                f"99th percentile {result['p99_ms']:.2f} ms, {result['hit_rate']:.0%} from cache"
            )


def main():
    parts = {each.__name__: each for each in (shared_cache, hot_prefix, batch_backlog, idle_latency, scaling)}
    parser = argparse.ArgumentParser(prog="make bench-fleet", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="the pools are sized for SmolLM2-135M")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sluice-bench.") as name:
        folder = Path(name)
        with Service("kafka", folder) as kafka, Service("redis", folder) as redis:
            for part in options.parts:
                parts[part](Bench(options, folder, kafka, redis))


main()
