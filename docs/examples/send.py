"""Sends one job and prints its stream: python send.py BROKERS NAMESPACE PROMPT."""

import json
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

TIMEOUT_S = 10


def open_at_end(brokers: str, topic: str) -> Consumer:
    """Asks for the offsets now: OFFSET_END is looked up later, and could miss a quick answer."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }
    )
    metadata = consumer.list_topics(topic, TIMEOUT_S).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    ends = []
    for number in metadata.partitions:
        _, end = consumer.get_watermark_offsets(TopicPartition(topic, number), TIMEOUT_S)
        ends.append(TopicPartition(topic, number, end))
    consumer.incremental_assign(ends)
    return consumer


def assign_added(consumer: Consumer, topic: str) -> None:
    """Workers may use a new partition at once."""
    with suppress(KafkaException):  # the broker is unreachable
        count = len(consumer.list_topics(topic, TIMEOUT_S).topics[topic].partitions)
        added = range(len(consumer.assignment()), count)
        consumer.incremental_assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in added])


def publish(brokers: str, topic: str, key: str, job: dict[str, Any]) -> str:
    """Returns the job's origin."""
    reports: list[tuple[KafkaError | None, Message]] = []
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    producer.produce(topic, json.dumps(job), key, on_delivery=lambda *report: reports.append(report))
    producer.flush()
    error, message = reports[0]
    if error:
        raise KafkaException(error)
    return f"{message.partition()}:{message.offset()}"


def stream(consumer: Consumer, topic: str, key: str, origin: str) -> Iterator[dict[str, Any]]:
    """The job's records, by the exact reader's rule."""
    attempt = next_seq = 0
    resuming = False
    look_at = time.monotonic() + 1
    while True:
        if time.monotonic() > look_at:
            assign_added(consumer, topic)
            look_at = time.monotonic() + 1
        message = consumer.poll(1)
        if message is None or message.error() or message.key() != key.encode():
            continue
        record = json.loads(message.value() or b"")
        if record["origin"] != origin or record["attempt"] < attempt:
            continue
        if resuming and record.get("seq", next_seq) < next_seq and "error" not in record:
            sys.exit("the stream was deleted, and has begun again")
        resuming = "resumed" in record and (resuming or record["attempt"] > attempt)
        attempt = record["attempt"]
        if record.get("done"):
            yield record
            return
        if record.get("seq", -1) >= next_seq:
            next_seq = record["seq"] + 1
            yield record


def main(brokers: str, namespace: str, prompt: str) -> None:
    key = str(uuid.uuid4())
    job = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 64, "temperature": 0}
    consumer = open_at_end(brokers, f"{namespace}.tokens")
    origin = publish(brokers, f"{namespace}.requests", key, job)
    for record in stream(consumer, f"{namespace}.tokens", key, origin):
        print(record["text"], end="", flush=True)
    print()
    consumer.close()
    if "error" in record:
        sys.exit(record["error"]["message"])


if __name__ == "__main__":
    main(*sys.argv[1:])
