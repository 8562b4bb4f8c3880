"""Sluice beside llama.cpp and vLLM, over HTTP: the same weights, cores and prompts, in turn."""

import argparse
import shlex
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench import servers
from bench.ceilings import TRIES, Baseline, Shape
from bench.chart import write_chart
from bench.cpu_workloads import SERVER_WARM_UP, WORKLOADS
from bench.tools import checkpoint_folder, rate_of, read_checkpoint_file, whole_words

PEERS = ["llama.cpp", "vLLM"]
IDLE_BEFORE_START_S = 5


def read_arguments():
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="make bench-peers", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--installed", type=Path, required=True, help="where scripts/peers.sh put the peers")
    parser.add_argument(
        "--model", required=True, help="a folder, a hub id, random-1b, random-hybrid or random-moe"
    )
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of each (3)")
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--worker", type=shlex.split, default=[], help="more options for the worker")
    parser.add_argument("--avx2", action="store_true", help="holds every server to that instruction set")
    parser.add_argument("--chart", type=Path, help="writes an SVG file")
    return parser.parse_args()


def contenders(arguments, model, workloads):
    """Each server to start, with the workloads that it is given."""
    options = [*arguments.worker, *(["--cpu-path", "avx2"] if arguments.avx2 else [])]
    yield servers.sluice(arguments.build, model, *options), workloads
    yield servers.sluice(arguments.build, model, *options, "--quantization", "int8"), workloads
    if "vLLM" in arguments.peers:
        yield servers.vllm(arguments.installed, model, arguments.avx2), workloads
    if "llama.cpp" in arguments.peers:
        for workload in workloads:
            yield servers.llama_cpp(arguments.installed, model, arguments.avx2, workload), [workload]


class Contest:
    def __init__(self, arguments, model, folder):
        self.build = arguments.build
        self.folder = folder
        self.runs = arguments.runs
        shape = Shape(read_checkpoint_file(model, "config.json"))
        self.baseline = Baseline(self.build, shape, "avx2" if arguments.avx2 else None)
        words = list(whole_words(model).values())
        self.warm_up = SERVER_WARM_UP.jobs(words)
        self.jobs = {  # by workload, run and try
            each.name: [[each.jobs(words) for _ in range(TRIES)] for _ in range(arguments.runs)]
            for each in WORKLOADS
        }
        self.figures = defaultdict(lambda: defaultdict(list))  # by workload, then by server
        self.shares = defaultdict(lambda: defaultdict(list))  # likewise
        self.starts = defaultdict(list)

    @contextmanager
    def started(self, server):
        time.sleep(IDLE_BEFORE_START_S)
        with servers.running(server, self.folder / "server.log") as (url, start_s):
            self.starts[server.name].append(start_s)
            yield url

    def measure(self, server, workloads):
        """Also times a start for each run, unless that takes minutes."""
        while server.name != "vLLM" and len(self.starts[server.name]) < self.runs - 1:
            with self.started(server):
                pass
        with self.started(server) as url:
            command = [self.build / "sluice", "bench", "--url", url, "--model", servers.MODEL_NAME]
            rate_of(SERVER_WARM_UP, self.warm_up, command)
            for workload in workloads:
                for tries in self.jobs[workload.name]:
                    self.run(server.name, command, workload, tries)

    def run(self, name, command, workload, tries):
        figure, limit = self.baseline.hold(workload, lambda number: rate_of(workload, tries[number], command))
        self.figures[workload.name][name].append(figure)
        self.shares[workload.name][name].append(figure / limit)
        print(f"{name}: {workload.name} {figure:.0f} of {limit:.0f}", file=sys.stderr)


def print_row(title, cells, ratios):
    print(f"{title:<9}{''.join(f'{cell:>14}' for cell in [*cells, *ratios])}")


def times_best_peer(figures):
    """Sluice's two come first."""
    ours, peers = figures[:2], figures[2:]
    return [f"{figure / max(peers):.2f}x" for figure in ours] if peers else []


def report(contest, arguments):
    print(f"\n{arguments.model}: {contest.baseline}")
    print(f"Tokens a second, and the share of bfloat16's ceiling; medians of {arguments.runs} runs\n")
    names = ["Sluice", "Sluice int8", *arguments.peers]
    print_row("", names, ["bf16/best", "int8/best"])
    table = {}
    for workload, by_server in contest.figures.items():
        figures = table[workload] = {name: median(by_server[name]) for name in names}
        cells = [f"{figures[name]:,.0f} ({median(contest.shares[workload][name]):.0%})" for name in names]
        print_row(workload, cells, times_best_peer(list(figures.values())))
    starts = [median(contest.starts[name]) for name in names]
    print_row(
        "start, s", [f"{start:.2f}" for start in starts], times_best_peer([1 / start for start in starts])
    )
    if arguments.chart:
        write_chart(arguments.chart, table)


def main():
    arguments = read_arguments()
    model = checkpoint_folder(arguments.model, arguments.installed)
    workloads = [workload for workload in WORKLOADS if workload.name in arguments.workloads]
    with tempfile.TemporaryDirectory(prefix="sluice-bench.") as name:
        contest = Contest(arguments, model, Path(name))
        for server, its_workloads in contenders(arguments, model, workloads):
            contest.measure(server, its_workloads)
    report(contest, arguments)


main()
