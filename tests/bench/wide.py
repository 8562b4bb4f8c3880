"""Times each feature through the transports: at a size and at ten times that, or beside a load without it."""

import argparse
import random
import sys
import tempfile
import uuid
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.footprint import cpu_seconds, forget_peak_memory, peak_memory_bytes
from bench.load_generators import LoadGenerators
from bench.tools import json_lines, whole_words
from bench.wide_cases import ALL_TRANSPORTS, CONTRASTS, GROWTHS, Setup, prompts
from bench.wide_models import folder_of
from support.services import Service
from support.stack import MODEL_NAME, Stack

# A pool that is soon all touched, so that later runs do not pay for fresh pages.
KV_CACHE_MIB = defaultdict(lambda: 32, small=128)


def read_arguments():
    names = list(dict.fromkeys(case.name for case in GROWTHS + CONTRASTS))
    parser = argparse.ArgumentParser(prog="make bench-wide", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True, help="where the random models are kept")
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--transports", nargs="+", choices=ALL_TRANSPORTS, default=ALL_TRANSPORTS)
    parser.add_argument(
        "--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of a ratio (3)"
    )
    return parser.parse_args()


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_s: float  # this and the next are the worker's
    peak_mib: float
    tokens: int


class Deployment:
    """A worker with a namespace of its own."""

    def __init__(self, bench, setup, transports, cleanup):
        cache, build = bench.arguments.cache, bench.arguments.build.resolve()
        model = folder_of(setup.model, cache)
        stack = cleanup.enter_context(Stack(build, model, bench.kafka, bench.redis, bench.folder))
        options = [*setup.options, "--kv-cache-mib", str(KV_CACHE_MIB[setup.model])]
        options += [f"--lora-modules={name}={folder_of(name, cache)}" for name in setup.adapters]
        self._generators = LoadGenerators(build, stack, cleanup, transports, options)
        self._pid = self._generators.worker.process.pid
        self._path = bench.folder / "jobs.jsonl"
        self._words = list(whole_words(model))

    def words(self, count):
        return "".join(random.choices(self._words, k=count))

    def run(self, transport, jobs, in_flight):
        """A new salt keeps earlier runs' prefixes from helping."""
        usual = {"model": MODEL_NAME, "cache_salt": uuid.uuid4().hex}
        self._path.write_text(json_lines(usual | job for job in jobs))
        forget_peak_memory(self._pid)
        cpu_s = cpu_seconds(self._pid)
        figures = getattr(self._generators, transport)(self._path, in_flight)
        cpu_s = cpu_seconds(self._pid) - cpu_s
        if figures["output_tokens"] != sum(job.get("max_tokens", 0) * job.get("n", 1) for job in jobs):
            sys.exit(f"a job ended early through {transport}: {figures}")
        return Cost(figures["seconds"], cpu_s, peak_memory_bytes(self._pid) / 2**20, figures["output_tokens"])

    def tokens_of(self, job):
        answer = self._generators.post("chat/completions", job | {"return_token_ids": True})
        return answer["choices"][0]["token_ids"]


class Bench:
    def __init__(self, arguments, cleanup):
        self.arguments = arguments
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sluice-bench.")))
        self.kafka = cleanup.enter_context(Service("kafka", self.folder))
        self.redis = cleanup.enter_context(Service("redis", self.folder))
        self._cleanup = cleanup
        self._stations = {}

    def deployment(self, setup):
        """One that the cases share."""
        if setup not in self._stations:
            self._stations[setup] = deployment = Deployment(self, setup, ["http"], self._cleanup)
            deployment.run("http", prompts(32, 176, 1)(deployment.words), 32)
        return self._stations[setup]

    def transports_of(self, case):
        return [transport for transport in case.transports if transport in self.arguments.transports]

    def warm_broker_up(self):
        deployment = self.deployment(Setup("mote"))
        deployment.run("kafka", prompts(3000, 1, 2)(deployment.words), 8)


def show_growth(bench, case):
    """On a worker of its own, and the smaller size first, since a process keeps memory that it has freed."""
    transports = bench.transports_of(case)
    with ExitStack() as cleanup:
        deployment = Deployment(bench, case.setup, transports, cleanup)
        _, smaller, larger = [
            [
                deployment.run(transport, case.jobs(deployment.words, size), case.in_flight)
                for transport in transports
            ]
            for size in (case.size // 100, round(case.size / 10), case.size)
        ]
    for transport, small, large in zip(transports, smaller, larger, strict=True):
        times = f"{small.seconds:>9.3f}{large.seconds:>9.3f}{large.seconds / small.seconds:>7.1f}x"
        cpu = f"{large.cpu_s:>9.3f}{large.cpu_s / small.cpu_s:>7.1f}x"
        memory = f"{small.peak_mib:>9.0f}{large.peak_mib:>9.0f}{large.peak_mib / small.peak_mib:>7.1f}x"
        print(f"{case.name:<10}{case.size:>8,}  {transport:<10}{times}{cpu}{memory}", flush=True)


def check_same_tokens(bench, case):
    plain = bench.deployment(case.plain.setup)
    for name, load in case.variants.items():
        job = load.jobs(plain.words)[0]
        if bench.deployment(load.setup).tokens_of(job) != plain.tokens_of(job):
            sys.exit(f"{case.name} changed the tokens of: {name}")


def show_contrast(bench, case, transport):
    """Each ratio is of runs in the same round, whose order is reversed every time."""
    loads = [(None, case.plain), *case.variants.items()]
    costs = defaultdict(list)
    for number in range(bench.arguments.runs):
        for name, load in loads[:: -1 if number % 2 else 1]:
            deployment = bench.deployment(load.setup)
            costs[name].append(deployment.run(transport, load.jobs(deployment.words), load.in_flight))
    for name in case.variants:
        pairs = list(zip(costs[None], costs[name], strict=True))
        ratios = [plain.seconds / own.seconds for plain, own in pairs]
        rate = median(own.tokens / own.seconds for own in costs[name])
        added_us = median(1e6 * (own.cpu_s - plain.cpu_s) / own.tokens for plain, own in pairs)
        title = f"{case.name}: {name}"
        row = f"{title:<36}{case.plain.setup.model:<7}{transport:<10}{rate:>9.0f}{median(ratios):>7.2f}"
        row += f"{min(ratios):>7.2f} -{max(ratios):>5.2f}{added_us:>+11.0f}"
        print(row + (f"{case.target:>8.2f}" if case.target else ""), flush=True)


def main():
    arguments = read_arguments()
    with ExitStack() as cleanup:
        bench = Bench(arguments, cleanup)
        bench.warm_broker_up()
        if growths := [case for case in GROWTHS if case.name in arguments.cases]:
            print(f"\n{'':<28}{'seconds':>26}{'CPU seconds':>17}{'peak MiB':>26}")
            full = f"{'all':>9}{'growth':>8}"
            print(f"{'case':<10}{'size':>8}  {'transport':<10}{'a tenth':>9}{full}{full}{'a tenth':>9}{full}")
        for case in growths:
            show_growth(bench, case)
        if contrasts := [case for case in CONTRASTS if case.name in arguments.cases]:
            figures = f"{'tokens/s':>9}{'ratio':>7}{'range':>14}{'CPU us/tok':>11}{'target':>8}"
            print(f"\n{'beside the load without it':<36}{'model':<7}{'transport':<10}{figures}")
        for case in contrasts:
            if case.same_tokens:
                check_same_tokens(bench, case)
            for transport in bench.transports_of(case):
                show_contrast(bench, case, transport)


main()
