"""Sends the same jobs through Kafka to this build's worker and to another build's, taking turns."""

import argparse
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench.cpu_workloads import BROKER_WARM_UP, Request, Workload
from bench.tools import json_lines, sluice_bench, sluice_command, whole_words
from support.services import Service
from support.stack import Stack

IDLE = Workload("idle", [Request(8, 1)] * 60, in_flight=1)
SMALL = Workload("small", [Request(8, 8)] * 512, in_flight=32)
TINY = Workload("tiny", [Request(1, 1)] * 4000, in_flight=64)
ENGINE_OPTIONS = ["--kv-cache-mib", "256", "--speculative-tokens", "0"]


def measure(stacks, model, runs, path):
    words = list(whole_words(model).values())

    def run(build, workload):
        path.write_text(json_lines(workload.jobs(words)))
        return sluice_bench(sluice_command(build, stacks[build], "bench"), path, workload.in_flight)

    for build in stacks:
        run(build, BROKER_WARM_UP)
        run(build, SMALL)
    figures = defaultdict(lambda: defaultdict(list))
    for number in range(runs):
        for build in list(stacks)[:: -1 if number % 2 else 1]:
            figures["idle first token, ms"][build].append(run(build, IDLE)["first_token_ms"]["p50"])
            for workload in (SMALL, TINY):
                rate = len(workload.requests) / run(build, workload)["seconds"]
                figures[f"{workload.name} jobs a second"][build].append(rate)
    return figures


def main():
    parser = argparse.ArgumentParser(prog="make bench-builds", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True, help="the other build's folder")
    parser.add_argument("--model", required=True, help="a folder or a hub id")
    parser.add_argument("--runs", type=int, default=7, help="of each (7)")
    arguments = parser.parse_args()
    ours, theirs = arguments.build.resolve(), arguments.other.resolve()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sluice-bench.")))
        kafka = cleanup.enter_context(Service("kafka", folder))
        redis = cleanup.enter_context(Service("redis", folder))
        stacks = {}
        for build in (ours, theirs):
            stacks[build] = cleanup.enter_context(Stack(build, arguments.model, kafka, redis, folder))
            stacks[build].start_worker(*ENGINE_OPTIONS, partitions=None)
        figures = measure(stacks, arguments.model, arguments.runs, folder / "jobs.jsonl")
    print(f"{'medians':<24}{'this':>9}{'other':>9}{'ratio':>8}  range")
    for name, each in figures.items():
        ratios = [one / other for one, other in zip(each[ours], each[theirs], strict=True)]
        cells = f"{median(each[ours]):>9.1f}{median(each[theirs]):>9.1f}{median(ratios):>8.2f}"
        print(f"{name:<24}{cells}  {min(ratios):.2f} - {max(ratios):.2f}")


main()
