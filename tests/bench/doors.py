"""Sends the same workloads through each way in, taking turns, beside the engine with no transport."""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench.tools import figures_of, json_lines, sluice_bench, sluice_command, whole_words
from bench.workloads import BROKER_WARM_UP, Request, Workload
from support.services import Service
from support.stack import MODEL_NAME, Stack
from support.waiting import wait_until
from support.worker import environment

START_TIMEOUT_S = 3600
DOORS = ["engine", "http", "grpc", "kafka", "gateway", "batch"]
WARM_UP = Workload("warm-up", [Request(8, 4)] * 8, in_flight=8)
IDLE = Workload("idle", [Request(8, 1)] * 15, in_flight=1)
WORKLOADS = [
    Workload("small", [Request(8, 8)] * 256, in_flight=32),
    Workload("large", [Request(384, 96)] * 12, in_flight=12),
]

# Small enough to be all touched in the first round, so that no door pays for fresh pages after that.
ENGINE_OPTIONS = ["--kv-cache-mib", "256", "--speculative-tokens", "0"]


def read_arguments():
    parser = argparse.ArgumentParser(prog="make bench-doors", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="a folder or a hub id")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of each (3)")
    parser.add_argument("--doors", nargs="+", choices=DOORS[1:], default=DOORS[1:])
    parser.add_argument("--requests", type=int, help="at most this many of each workload's")
    return parser.parse_args()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Doors:
    """One worker is behind every door but the engine's. Each door's method takes a file of jobs, and gives
    the figures that `sluice bench --json` does."""

    def __init__(self, arguments, stack, cleanup):
        self._build = arguments.build
        self._stack = stack
        self._ports = {door: free_port() for door in ("http", "grpc", "gateway") if door in arguments.doors}
        listeners = {door: self._ports.get(door) for door in ("http", "grpc")}
        stack.launch_worker(*ENGINE_OPTIONS, partitions=None, **listeners).wait_for_log(
            "ready", START_TIMEOUT_S
        )

        def start(command, **options):
            process = cleanup.enter_context(subprocess.Popen(command, env=environment(), **options))
            cleanup.callback(process.terminate)
            return process

        # The worker's options need something to serve, and --prompt is never acted on here.
        options = ["--model", arguments.model, "--prompt", "-", "--log-level", "warning", *ENGINE_OPTIONS]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._engine = start([self._build / "tests/bench/engine_alone", *options], **pipes)
        if port := self._ports.get("gateway"):
            start(sluice_command(self._build, stack, "gateway", "--http", port, "--log-level", "warning"))
            wait_until(lambda: is_listening(port), "the gateway")

    def engine(self, path, in_flight):
        lines = path.read_text()
        print(len(lines.splitlines()), in_flight, file=self._engine.stdin)
        print(lines, end="", file=self._engine.stdin, flush=True)
        return json.loads(self._engine.stdout.readline())

    def kafka(self, path, in_flight):
        return sluice_bench(self._build, self._stack, path, in_flight)

    def http(self, path, in_flight, door="http"):
        options = ["--url", f"http://127.0.0.1:{self._ports[door]}", "--model", MODEL_NAME]
        return sluice_bench(self._build, self._stack, path, in_flight, *options)

    def gateway(self, path, in_flight):
        return self.http(path, in_flight, "gateway")

    def grpc(self, path, in_flight):
        address = f"127.0.0.1:{self._ports['grpc']}"
        return figures_of([sys.executable, "-m", "bench.grpc_door", address, path, str(in_flight)])

    def batch(self, path, in_flight):
        """The whole command is timed, with its start. It has no first token to show."""
        output = path.with_suffix(".out")
        output.unlink(missing_ok=True)
        command = sluice_command(self._build, self._stack, "batch", path, "-o", output, "--window", in_flight)
        start = time.monotonic()
        subprocess.run(command, check=True, env=environment())
        seconds = time.monotonic() - start
        rows = map(json.loads, output.read_bytes().splitlines())
        return {"seconds": seconds, "output_tokens": sum(row["usage"]["completion_tokens"] for row in rows)}


def measure(arguments, doors, path):
    words = list(whole_words(arguments.model))
    names = ["engine", *arguments.doors]

    def run(door, workload):
        """Prompts are text, which every door takes."""
        workload = replace(workload, requests=workload.requests[: arguments.requests])
        path.write_text(json_lines(job | {"prompt": "".join(job["prompt"])} for job in workload.jobs(words)))
        figures = getattr(doors, door)(path, workload.in_flight)
        if figures["output_tokens"] != workload.counted_tokens:
            sys.exit(f"a job of {workload.name} ended early through {door}: {figures}")
        return figures

    run("kafka", BROKER_WARM_UP)
    for door in names:
        run(door, WARM_UP)
    for door in names[:2]:
        for workload in WORKLOADS:
            run(door, workload)

    rates = defaultdict(list)
    first_token_ms = defaultdict(list)
    for number in range(arguments.runs):
        for workload in WORKLOADS:
            for door in names[:: -1 if number % 2 else 1]:
                figures = run(door, workload)
                rates[door, workload.name].append(figures["output_tokens"] / figures["seconds"])
                print(
                    f"run {number + 1}: {workload.name} {door} {rates[door, workload.name][-1]:.0f}",
                    file=sys.stderr,
                )
        for door in names:
            if door != "batch":
                first_token_ms[door].append(run(door, IDLE)["first_token_ms"]["p50"])
    return names, rates, first_token_ms


def report(arguments, names, rates, first_token_ms):
    print(f"\n{arguments.model}: output tokens a second, and their share of the engine's in the same round;")
    print(f"medians of {arguments.runs} runs\n")
    titles = "".join(f"{workload.name:>8}{'share':>7}{'range':>13}" for workload in WORKLOADS)
    print(f"{'door':<9}{titles}{'idle first token':>19}")
    for door in names:
        row = f"{door:<9}"
        for workload in WORKLOADS:
            own, engines = rates[door, workload.name], rates["engine", workload.name]
            shares = [rate / engine for rate, engine in zip(own, engines, strict=True)]
            spread = f"{min(shares):.0%} - {max(shares):.0%}"
            row += f"{median(own):>8.0f}{median(shares):>7.0%}{spread:>13}"
        print(row + (f"{median(first_token_ms[door]):>16.1f} ms" if first_token_ms[door] else ""))


def main():
    arguments = read_arguments()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sluice-bench.")))
        kafka = cleanup.enter_context(Service("kafka", folder))
        redis = cleanup.enter_context(Service("redis", folder))
        stack = cleanup.enter_context(Stack(arguments.build.resolve(), arguments.model, kafka, redis, folder))
        report(arguments, *measure(arguments, Doors(arguments, stack, cleanup), folder / "jobs.jsonl"))


main()
