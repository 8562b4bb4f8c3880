"""Runs the CPU workloads through a private Kafka, beside the ceilings measured between the runs."""

import argparse
import shlex
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from redis import Redis

from bench.ceilings import Baseline, Shape
from bench.cpu_workloads import BROKER_WARM_UP, WORKLOADS
from bench.footprint import core_share, peak_memory_bytes
from bench.tools import rate_of, read_checkpoint_file, sluice_command, whole_words
from support.services import Service
from support.stack import MODEL_NAME, Stack

MIB = 1 << 20
IDLE_S = 5
MOST_READIED_KV_MIB = 512  # An idle worker takes as much again as it has used, up to this.
RUN_TIMEOUT_S = 3600


def read_arguments():
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a folder or a hub id")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of each (3)")
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--cpu-path", help="of the worker and of the ceilings (the fastest)")
    parser.add_argument("--worker", type=shlex.split, default=[], help="more options for the worker")
    return parser.parse_args()


def run(build, stack, workload, words):
    return rate_of(workload, workload.jobs(words), sluice_command(build, stack, "bench"))


def measure_throughput(arguments, stack, shape, words):
    workloads = [workload for workload in WORKLOADS if workload.name in arguments.workloads]
    results = {workload.name: [] for workload in workloads}
    baseline = Baseline(arguments.build, shape, arguments.cpu_path)
    for number in range(arguments.runs):
        for workload in workloads:
            figure, limit = baseline.hold(
                workload, lambda _, each=workload: run(arguments.build, stack, each, words)
            )
            results[workload.name].append((figure, limit, figure / limit))
            print(f"run {number + 1}: {workload.name} {figure:.0f} of {limit:.0f}", file=sys.stderr)

    print(f"\n{arguments.model}: {baseline}; medians of {arguments.runs} runs\n")
    print(f"{'workload':<10}{'tokens':<8}{'per second':>10}{'range':>14}{'ceiling':>9}{'share':>7}")
    for workload in workloads:
        figures, limits, shares = zip(*results[workload.name], strict=True)
        spread = f"{min(figures):.0f} - {max(figures):.0f}"
        print(
            f"{workload.name:<10}{workload.figure:<8}{median(figures):>10.0f}{spread:>14}"
            f"{median(limits):>9.0f}{median(shares):>7.0%}"
        )


def touched_kv_bytes(stack, shape):
    """Counts the cached blocks, which leaves out only the last, partly filled ones of a batch."""
    with Redis.from_url(stack.redis.address, decode_responses=True) as redis:
        (worker_id,) = redis.zrange(f"{stack.namespace}:workers", 0, -1)
        blocks = redis.scard(f"{stack.namespace}:worker:{worker_id}:blocks")
        block_size = int(redis.hget(f"{stack.namespace}:model:{MODEL_NAME}", "block_size"))
    return blocks * block_size * shape.kv_bytes_per_token


def measure(arguments, stack):
    def start_worker():
        start = time.monotonic()
        worker = stack.launch_worker(
            "--speculative-tokens", "0", *arguments.worker, partitions=None, cpu_path=arguments.cpu_path
        )
        worker.wait_for_log("ready", RUN_TIMEOUT_S)
        return worker, time.monotonic() - start

    # The first worker downloads the model if need be, and creates the topics.
    worker, _ = start_worker()
    worker.stop()
    worker, ready_s = start_worker()
    pid = worker.process.pid

    shape = Shape(read_checkpoint_file(arguments.model, "config.json"))
    words = list(whole_words(arguments.model).values())
    run(arguments.build, stack, BROKER_WARM_UP, words)
    measure_throughput(arguments, stack, shape, words)

    load_ms = worker.wait_for_log(r"loaded in (\d+) ms")[1]
    print(f"\nmodel load    {load_ms} ms")
    print(f"ready after   {1000 * ready_s:.0f} ms")
    print(f"idle          {core_share(pid, IDLE_S):.1%} of a core")
    peak = peak_memory_bytes(pid) / MIB
    weights = shape.weight_bytes / MIB
    kv = touched_kv_bytes(stack, shape) / MIB
    readied = min(kv, MOST_READIED_KV_MIB)
    print(
        f"peak memory   {peak:.0f} MiB: weights {weights:.0f}, KV {kv:.0f}, KV taken ahead {readied:.0f}, "
        f"other {peak - weights - kv - readied:.0f}"
    )


def main():
    arguments = read_arguments()
    with tempfile.TemporaryDirectory(prefix="sluice-bench.") as name:
        folder = Path(name)
        with (
            Service("kafka", folder) as kafka,
            Service("redis", folder) as redis,
            Stack(arguments.build.resolve(), arguments.model, kafka, redis, folder, validate=False) as stack,
        ):
            measure(arguments, stack)


main()
