"""Sluice beside llama.cpp and vLLM, over HTTP: the same weights, cores and prompts, in turn."""

import argparse
import shlex
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import servers
from bench.ceilings import Rates, Shape, ceiling
from bench.chart import write_chart
from bench.tools import checkpoint_folder, figures_of, json_lines, read_checkpoint_file, whole_words
from bench.workloads import SERVER_WARM_UP, WORKLOADS

PEERS = ["llama.cpp", "vLLM"]
IDLE_BEFORE_START_S = 5


def read_arguments():
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="make bench-peers", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--installed", type=Path, required=True, help="where scripts/peers.sh put the peers")
    parser.add_argument("--model", required=True, help="a folder, a hub id, or random-1b")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 100), metavar="N", help="of each (3)")
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--worker", type=shlex.split, default=[], help="more options for the worker")
    parser.add_argument("--chart", type=Path, help="writes an SVG file")
    return parser.parse_args()


def lineup(arguments, model, workloads):
    """Each server to start, with the workloads that it is given."""
    yield servers.sluice(arguments.build, model, *arguments.worker), workloads
    yield servers.sluice(arguments.build, model, *arguments.worker, "--quantization", "int8"), workloads
    if "vLLM" in arguments.peers:
        yield servers.vllm(arguments.installed, model), workloads
    if "llama.cpp" in arguments.peers:
        for workload in workloads:
            yield servers.llama_cpp(arguments.installed, model, workload), [workload]


class Contest:
    def __init__(self, arguments, model, folder):
        self.build = arguments.build
        self.folder = folder
        self.shape = Shape(read_checkpoint_file(model, "config.json"))
        words = list(whole_words(model).values())
        self.warm_up = SERVER_WARM_UP.jobs(words)
        self.jobs = {each.name: [each.jobs(words) for _ in range(arguments.runs)] for each in WORKLOADS}
        self.figures = defaultdict(lambda: defaultdict(list))  # by workload, then by server
        self.shares = defaultdict(list)  # Sluice's, by workload
        self.starts = defaultdict(list)
        self.rates = []

    def send(self, url, workload, jobs):
        """Returns tokens a second, from the first request sent to the last answer."""
        path = self.folder / "jobs.jsonl"
        path.write_text(json_lines(jobs))
        options = ["--url", url, "--model", servers.MODEL_NAME, "--concurrency", str(workload.in_flight)]
        figures = figures_of([self.build / "sluice", "bench", "--json", "--jobs", path, *options])
        if figures["output_tokens"] != sum(job["max_tokens"] for job in jobs):
            sys.exit(f"a job of {workload.name} ended early: {figures}")
        return workload.counted_tokens / figures["seconds"]

    def send_between_ceilings(self, url, workload, jobs):
        """A run is held to the higher of the ceilings measured just before and just after it."""
        self.rates.append(Rates.measure(self.build, self.shape))
        figure = self.send(url, workload, jobs)
        self.rates.append(Rates.measure(self.build, self.shape))
        limit = max(ceiling(workload, self.shape, rates) for rates in self.rates[-2:])
        self.shares[workload.name].append(figure / limit)
        return figure

    def measure(self, server, workloads):
        send = self.send_between_ceilings if server.name == "Sluice" else self.send
        time.sleep(IDLE_BEFORE_START_S)
        with servers.running(server, self.folder / "server.log") as (url, start_s):
            self.starts[server.name].append(start_s)
            self.send(url, SERVER_WARM_UP, self.warm_up)
            for workload in workloads:
                for jobs in self.jobs[workload.name]:
                    figure = send(url, workload, jobs)
                    self.figures[workload.name][server.name].append(figure)
                    print(f"{server.name}: {workload.name} {figure:.0f}", file=sys.stderr)


def print_row(title, figures, ratios, share=""):
    cells = [f"{figure:>13,.{0 if figure >= 20 else 2}f}" for figure in figures]
    cells += [f"{ratio:>11.2f}x" if ratio else " " * 12 for ratio in ratios]
    print(f"{title:<9}{''.join(cells)}{share:>9}")


def report(contest, arguments):
    rates = contest.rates
    print(
        f"\n{arguments.model}: {rates[0].path}, {rates[0].threads} threads, "
        f"{median(each.bandwidth_gb_s for each in rates):.0f} GB/s, "
        f"{median(each.gflops for each in rates):.0f} GFLOP/s; medians of {arguments.runs} runs\n"
    )
    names = ["Sluice", "Sluice int8", *arguments.peers]
    print(
        f"{'':<9}{''.join(f'{name:>13}' for name in names)}{'bf16/best':>12}{'int8/best':>12}{'ceiling':>9}"
    )
    table = {}
    for workload, by_server in contest.figures.items():
        figures = [median(by_server[name]) for name in names]
        ratios = [figure / max(figures[2:]) if arguments.peers else None for figure in figures[:2]]
        print_row(workload, figures, ratios, f"{median(contest.shares[workload]):.0%}")
        table[workload] = dict(zip(names, figures, strict=True))
    starts = [median(contest.starts[name]) for name in names]
    print_row(
        "start, s", starts, [min(starts[2:]) / start if arguments.peers else None for start in starts[:2]]
    )
    if arguments.chart:
        write_chart(arguments.chart, table)


def main():
    arguments = read_arguments()
    model = checkpoint_folder(arguments.model, arguments.installed)
    workloads = [workload for workload in WORKLOADS if workload.name in arguments.workloads]
    with tempfile.TemporaryDirectory(prefix="sluice-bench.") as name:
        contest = Contest(arguments, model, Path(name))
        for server, its_workloads in lineup(arguments, model, workloads):
            contest.measure(server, its_workloads)
    report(contest, arguments)


main()
