"""Measures the longest silence in running streams when a worker dies, stops or joins."""

import argparse
import itertools
import json
import signal
import tempfile
import time
from pathlib import Path

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from support.jobs import endless, greedy, random_tokens
from support.load import flood
from support.services import Service
from support.stack import Stack
from support.waiting import wait_until

STREAMS = 4
FILLER = {
    "id": "other",
    "origin": "9:123456",
    "attempt": 0,
    "seq": 12,
    "index": 0,
    "token_ids": [7042],
    "text": " Paris",
}


class Watcher:
    """When the watched jobs' tokens were written, from the end of the topic on."""

    def __init__(self, stack):
        self._topic = stack.client.topic("tokens")
        self._partitions = stack.client.topics()["tokens"]
        self._consumer = Consumer({"bootstrap.servers": stack.kafka.address, "group.id": "never-joined"})
        self.times = {}
        self.attempt = 0

    def start(self):
        self.times = {f"long-{number}".encode(): [] for number in range(STREAMS)}
        self._consumer.assign([TopicPartition(self._topic, n, OFFSET_END) for n in range(self._partitions)])
        self.wait_for_tokens(lambda record: True)

    def wait_for_tokens(self, accept):
        """Until each stream has had a token in a record that `accept` likes."""
        waiting = set(self.times)

        def read():
            for message in self._consumer.consume(1000, 0.05):
                if message.key() in self.times and (record := json.loads(message.value()))["token_ids"]:
                    self.times[message.key()].append(message.timestamp()[1] / 1000)
                    self.attempt = max(self.attempt, record["attempt"])
                    if accept(record):
                        waiting.discard(message.key())

        wait_until(lambda: not waiting, "tokens", pause=read)

    def longest_stall(self, disturb):
        self.start()
        before = self.attempt
        disturb()
        self.wait_for_tokens(lambda record: record["attempt"] > before)
        return max(
            later - earlier for each in self.times.values() for earlier, later in itertools.pairwise(each)
        )


def measure(stack, token_records, backlog):
    def start():
        return stack.start_worker(threads=1, max_num_seqs=2 * STREAMS, partitions=32)

    first = start()
    # Dated ahead, so that every takeover must read them all, and yet the streams are still short.
    flood(stack, "tokens", token_records, FILLER, timestamp=int(time.time() + 1800) * 1000)
    stack.client.publish_all([endless(id=f"long-{n}", prompt=random_tokens(64, n)) for n in range(STREAMS)])
    watcher = Watcher(stack)
    watcher.start()
    flood(stack, "requests", backlog, greedy(8000, priority="batch"))
    stalls = [watcher.longest_stall(start)]
    stalls.append(watcher.longest_stall(lambda: first.signal(signal.SIGTERM)))
    watcher.longest_stall(start)
    stalls.append(watcher.longest_stall(lambda: stack.workers[1].signal(signal.SIGKILL)))
    return stalls


def main():
    parser = argparse.ArgumentParser(prog="make bench-takeover", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--model", required=True)
    options = parser.parse_args()

    print("| Token records to scan | Backlog | A worker joins | SIGTERM | kill -9 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, Service("kafka", Path(name)) as kafka:
        for token_records, backlog in [(0, 0), (2_000_000, 0), (0, 100_000)]:
            with Stack(options.build, options.model, kafka, None, Path(name), validate=False) as stack:
                cells = " | ".join(f"{stall:.2f} s" for stall in measure(stack, token_records, backlog))
            print(f"| {token_records:,} | {backlog:,} | {cells} |", flush=True)


main()
