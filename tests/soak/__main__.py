"""Keeps two workers and a gateway under mixed load, and fails if they leak or leave a job unfinished."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from soak import usage
from soak.traffic import REPLY_TOPIC, Traffic
from support.services import Service
from support.stack import Stack
from support.web import Site, start_gateway

TEMPLATE = Path(__file__).resolve().parents[2] / "config" / "hermes-tools.jinja"
# Small, so that the pool and the host tier are full, and evicting, within the warm-up.
WORKER = {"threads": 1, "kv_cache_mib": 1, "swap_space": 0.002, "max_model_len": 1024, "http": 0, "grpc": 0}
SAMPLES = 240


def read_options():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True, help="whose tokenizer the tiny model gets")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--warm-up", type=float, default=0.4, help="the share of the run that is not judged")
    parser.add_argument("--rate", type=float, default=15, help="requests a second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fault", help="one of tests/chaos/faults.c, such as leak, for the second worker")
    return parser.parse_args()


def start_programs(options, stack, folder):
    """Returns the programs by name, and the targets of each transport."""
    workers = [
        stack.start_worker(chat_template=TEMPLATE, fault=fault, **WORKER) for fault in (None, options.fault)
    ]
    stack.client.wait_for_members(len(workers))
    stack.client.create_topic(REPLY_TOPIC)
    gateway = start_gateway(options.build, stack, folder)
    for topic in (REPLY_TOPIC, "tokens.gateways"):
        stack.client.follow(topic)
    transports = {
        "kafka": [stack.client],
        "worker": [Site(worker) for worker in workers],
        "w0": [Site(workers[0])],
        "gateway": [gateway],
        "grpc": [worker.wait_for_log(r"grpc://([\d.:]+)")[1] for worker in workers],
    }
    return {"w0": workers[0], "w1": workers[1], "gateway": gateway.program}, transports


def run_load(options, traffic, programs, log):
    """Returns each program's samples, which also go to `log`."""
    samples = {name: [] for name in programs}
    count = round(options.minutes * 60 * options.rate)
    began = time.monotonic()
    traffic.begin_warming()
    for number in range(count):
        time.sleep(max(0, began + number / options.rate - time.monotonic()))
        traffic.begin_one()
        if number % max(1, count // SAMPLES) == 0:
            for name, program in programs.items():
                program.check()
                samples[name].append(usage.sample(program.process.pid))
            latest = {name: each[-1] for name, each in samples.items()}
            print(json.dumps({"s": round(time.monotonic() - began), **latest}), file=log, flush=True)
    return samples


def soak(options, stack, folder):
    """Returns a list of what was wrong."""
    programs, transports = start_programs(options, stack, folder)
    traffic = Traffic(stack.client, transports, random.Random(options.seed))
    with (folder / "samples.jsonl").open("w") as log:
        samples = run_load(options, traffic, programs, log)
    counts, problems = traffic.finish()

    print(f"{len(traffic.begun)} requests")
    for name, outcomes in sorted(counts.items()):
        print(f"{name:22}" + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    print("Medians of each fifth of the run after the warm-up:")
    for name, each in samples.items():
        allowances = usage.ALLOWED_WITH_NEW_GRAMMARS if name == "w0" else usage.ALLOWED_GROWTH
        problems += usage.judge(name, each[round(len(each) * options.warm_up) :], allowances)

    for site in transports["worker"] + transports["gateway"]:
        site.wait_for_gauge("sluice_http_jobs", 0)
    for site in transports["worker"]:
        site.wait_for_gauge("vllm:kv_cache_usage_perc", 0)
    statuses = {name: program.stop() for name, program in programs.items()}
    return problems + [f"{name} stopped with status {status}" for name, status in statuses.items() if status]


def main():
    options = read_options()
    folder = Path(tempfile.mkdtemp(prefix="sluice-soak-"))
    print(f"The logs and samples stay in {folder}", file=sys.stderr)
    # In a process of its own, so that torch's memory is not held for the whole run.
    subprocess.run([sys.executable, "-m", "soak.model", options.model, folder / "model"], check=True)
    with (
        Service("kafka", folder) as kafka,
        Service("redis", folder) as redis,
        Stack(options.build, folder / "model", kafka, redis, folder, validate=False) as stack,
    ):
        problems = soak(options, stack, folder)
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "Flat, and every job ended.")
    return 1 if problems else 0


sys.exit(main())
