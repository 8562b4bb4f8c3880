"""Sends the same workloads through each transport, taking turns, beside the engine with no transport."""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench.cpu_workloads import BROKER_WARM_UP, Request, Workload
from bench.load_generators import LoadGenerators
from bench.tools import json_lines, whole_words
from support.services import Service
from support.stack import Stack

TRANSPORTS = ["engine", "http", "grpc", "kafka", "gateway", "batch"]
WARM_UP = Workload("warm-up", [Request(8, 4)] * 8, in_flight=8)
IDLE = Workload("idle", [Request(8, 1)] * 15, in_flight=1)
WORKLOADS = [
    Workload("small", [Request(8, 8)] * 256, in_flight=32),
    Workload("large", [Request(384, 96)] * 12, in_flight=12),
]

# Small enough to be all touched in the first round, so that no transport pays for fresh pages after that.
ENGINE_OPTIONS = ["--kv-cache-mib", "256", "--speculative-tokens", "0"]


def read_arguments():
    parser = argparse.ArgumentParser(prog="make bench-transports", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a folder or a hub id")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of each (3)")
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS[1:], default=TRANSPORTS[1:])
    parser.add_argument("--requests", type=int, help="at most this many of each workload's")
    return parser.parse_args()


def measure(arguments, generators, path):
    words = list(whole_words(arguments.model))
    names = ["engine", *arguments.transports]

    def run(transport, workload):
        """Prompts are text, which every transport takes."""
        workload = replace(workload, requests=workload.requests[: arguments.requests])
        path.write_text(json_lines(job | {"prompt": "".join(job["prompt"])} for job in workload.jobs(words)))
        figures = getattr(generators, transport)(path, workload.in_flight)
        if figures["output_tokens"] != workload.counted_tokens:
            sys.exit(f"a job of {workload.name} ended early through {transport}: {figures}")
        return figures

    run("kafka", BROKER_WARM_UP)
    for transport in names:
        run(transport, WARM_UP)
    for transport in names[:2]:
        for workload in WORKLOADS:
            run(transport, workload)

    rates = defaultdict(list)
    first_token_ms = defaultdict(list)
    for number in range(arguments.runs):
        for workload in WORKLOADS:
            for transport in names[:: -1 if number % 2 else 1]:
                figures = run(transport, workload)
                rate = figures["output_tokens"] / figures["seconds"]
                rates[transport, workload.name].append(rate)
                print(f"run {number + 1}: {workload.name} {transport} {rate:.0f}", file=sys.stderr)
        for transport in names:
            if transport != "batch":
                first_token_ms[transport].append(run(transport, IDLE)["first_token_ms"]["p50"])
    return names, rates, first_token_ms


def report(arguments, names, rates, first_token_ms):
    print(f"\n{arguments.model}: output tokens a second, and their share of the engine's in the same round;")
    print(f"medians of {arguments.runs} runs\n")
    titles = "".join(f"{workload.name:>8}{'share':>7}{'range':>13}" for workload in WORKLOADS)
    print(f"{'transport':<11}{titles}{'idle first token':>19}")
    for transport in names:
        row = f"{transport:<11}"
        for workload in WORKLOADS:
            own, engines = rates[transport, workload.name], rates["engine", workload.name]
            shares = [rate / engine for rate, engine in zip(own, engines, strict=True)]
            spread = f"{min(shares):.0%} - {max(shares):.0%}"
            row += f"{median(own):>8.0f}{median(shares):>7.0%}{spread:>13}"
        print(row + (f"{median(first_token_ms[transport]):>16.1f} ms" if first_token_ms[transport] else ""))


def main():
    arguments = read_arguments()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sluice-bench.")))
        kafka = cleanup.enter_context(Service("kafka", folder))
        redis = cleanup.enter_context(Service("redis", folder))
        stack = cleanup.enter_context(Stack(arguments.build.resolve(), arguments.model, kafka, redis, folder))
        generators = LoadGenerators(arguments.build, stack, cleanup, arguments.transports, ENGINE_OPTIONS)
        generators.start_engine(arguments.model, ENGINE_OPTIONS)
        report(arguments, *measure(arguments, generators, folder / "jobs.jsonl"))


main()
