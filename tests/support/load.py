"""Sending many jobs."""

import json
from collections import Counter

from confluent_kafka import Producer


def run_in_flight(client, jobs, in_flight, timeout_s=3600):
    """Keeps so many jobs unanswered at a time, and returns their streams."""
    streams = []
    running = []

    def room():
        running[:] = [stream for stream in running if not stream.done]
        return in_flight - len(running)

    while len(streams) < len(jobs):
        count = client.wait_until(room, "an answer", timeout_s)
        started = [client.streams[origin] for origin in client.publish_all(jobs[len(streams) :][:count])]
        streams += started
        running += started
    client.wait_until(lambda: room() == in_flight, "the last answer", timeout_s)
    return streams


def flood(stack, topic, count, value, **options):
    """Writes `count` copies of a dict, as a bulk producer would."""
    producer = Producer({"bootstrap.servers": stack.kafka.address, "linger.ms": 5})
    text = json.dumps(value)
    for number in range(count):
        producer.produce(stack.client.topic(topic), text, key=f"other-{number % 1000}", **options)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def jobs_by_worker(streams):
    """By the workers' names, without their random suffix."""
    return Counter(stream.last["worker"].rsplit("-", 1)[0] for stream in streams)
