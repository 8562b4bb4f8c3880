"""Measures sluice batch's own memory and speed, against a stand-in that answers every job at once."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from bench.footprint import peak_memory_bytes
from bench.tools import sluice_command
from support.services import Service
from support.stack import Stack
from support.stand_in import answer_to
from support.worker import environment

TEMPLATE = ["--template", "Classify: {review}", "--id-column", "id"]

# The input, the output and further options.
FORMS = {
    "plain": ("in.csv", "out.jsonl", TEMPLATE),
    "ordered": ("in.csv", "out.jsonl", [*TEMPLATE, "--ordered"]),
    "gzip": ("in.csv.gz", "out.jsonl", TEMPLATE),
    "zstd": ("in.csv.zst", "out.jsonl", TEMPLATE),
    "csv-out": ("in.csv", "out.csv", [*TEMPLATE, "--keep-all"]),
    "openai": ("in.jsonl", "out.jsonl", []),
}


def read_arguments():
    parser = argparse.ArgumentParser(prog="make bench-batch", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--lines", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    return parser.parse_args()


def write_inputs(folder, count):
    with (folder / "in.csv").open("w") as sheet, (folder / "in.jsonl").open("w") as requests:
        sheet.write("id,review\n")
        for line in range(count):
            review = f"Review {line}, of a usual length for a short one."
            sheet.write(f'{line},"{review}"\n')
            body = {"messages": [{"role": "user", "content": f"Classify: {review}"}]}
            request = {"custom_id": str(line), "method": "POST", "url": "/v1/chat/completions", "body": body}
            requests.write(json.dumps(request) + "\n")
    for program in ("gzip", "zstd"):
        subprocess.run([program, "--keep", "--force", "--quiet", folder / "in.csv"], check=True)


def serve(process, consumer, producer):
    """Until the process ends. Returns its peak memory in bytes and its processor time in seconds."""
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        # What wait4 reports includes this process's own memory, from before the exec.
        with suppress(TypeError):  # it has just ended
            peak = peak_memory_bytes(process.pid)
        for message in consumer.consume(256, 0.005):
            job = json.loads(message.value()) | {"origin": f"0:{message.offset()}"}
            producer.produce(
                job["reply_topic"], json.dumps(answer_to(job)), job["id"], job["reply_partition"]
            )
        producer.poll(0)
    if ended[1] != 0:
        sys.exit("sluice batch has failed")
    return peak, ended[2].ru_utime + ended[2].ru_stime


def measure(arguments, stack, folder):
    stack.client.create_topic("requests")
    brokers = {"bootstrap.servers": stack.kafka.address, "socket.nagle.disable": True}
    consumer = Consumer(brokers | {"group.id": "stand-in", "enable.auto.commit": False})
    consumer.assign([TopicPartition(stack.client.topic("requests"), 0, OFFSET_BEGINNING)])
    producer = Producer(brokers | {"linger.ms": 1})
    print(f"{'lines':>9}{'':<11}{'peak MiB':>9}{'lines/s':>9}{'lines per CPU second':>22}")
    for count in arguments.lines:
        write_inputs(folder, count)
        for form in arguments.forms:
            source, output, more = FORMS[form]
            (folder / output).unlink(missing_ok=True)
            options = [folder / source, "-o", folder / output, *more]
            start = time.monotonic()
            process = subprocess.Popen(
                sluice_command(arguments.build, stack, "batch", *options), env=environment()
            )
            peak, cpu_s = serve(process, consumer, producer)
            rate = count / (time.monotonic() - start)
            print(f"{count:>9}  {form:<9}{peak / 2**20:>9.1f}{rate:>9.0f}{count / cpu_s:>22.0f}")
    consumer.close()


def main():
    arguments = read_arguments()
    with tempfile.TemporaryDirectory(prefix="sluice-bench.") as name:
        folder = Path(name)
        with Service("kafka", folder) as kafka, Stack(arguments.build, None, kafka, None, folder) as stack:
            measure(arguments, stack, folder)


main()
