"""A user's view of one namespace, through confluent-kafka alone."""

import json
import signal
import time
from collections import defaultdict
from functools import partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from support.schemas import validated
from support.stream import Stream
from support.waiting import PATIENCE_S, wait_until

PULSE_S = 0.02
CONNECTION = {"socket.nagle.disable": True, "reconnect.backoff.max.ms": 200, "log_level": 0}
PRODUCER = {
    "enable.idempotence": True,
    "linger.ms": 0,
    "message.max.bytes": 10_000_000,
    "partitioner": "murmur2_random",
}
CONSUMER = {
    "group.id": "never-joined",
    "enable.auto.commit": False,
    "fetch.wait.max.ms": 50,
    "fetch.error.backoff.ms": 50,
    "fetch.queue.backoff.ms": 20,
}
WHILE_A_BROKER_STARTS = {
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
}


class Client:
    """Topics are named without the namespace, and a job by its origin. `watch` is called during every
    wait, and may raise to end it. Unless `validate` is off, every record is checked against its schema."""

    def __init__(self, brokers, namespace, watch=lambda: None, validate=True):
        connection = CONNECTION | {"bootstrap.servers": brokers}
        self.namespace = namespace
        self._connection = connection
        self.renew_admin()
        self.streams = defaultdict(Stream)  # by origin; filled during waits
        self._connection = connection
        self.stream_key = lambda record: record["origin"]
        self._watch = watch
        self._validated = validated if validate else lambda _, record: record
        self._producer = Producer(connection | PRODUCER)
        self._consumer = Consumer(connection | CONSUMER)
        self._received = {}  # for each topic that is followed, its messages

    def renew_admin(self):
        """After a broker's restart, the old one's requests to a group's coordinator may time out."""
        self.admin = AdminClient(self._connection)

    def close(self):
        self._consumer.close()

    def topic(self, name):
        return f"{self.namespace}.{name}"

    def topics(self):
        """The number of partitions of each topic. Asking about one by name could create it."""
        prefix = self.topic("")
        known = wait_until(self._metadata, "the broker's metadata").topics
        return {
            topic.removeprefix(prefix): len(metadata.partitions)
            for topic, metadata in known.items()
            if topic.startswith(prefix)
        }

    def _metadata(self):
        try:
            return self.admin.list_topics(timeout=PATIENCE_S)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._PARTIAL:  # as it is while a topic is being made
                raise

    def create_topic(self, name, partitions=1, config=None):
        topic = NewTopic(self.topic(name), partitions, config=config or {})
        try:
            self.admin.create_topics([topic])[topic.topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        wait_until(lambda: name in self.topics(), f"the topic {name}")

    def group_members(self):
        """The member ids of the namespace's consumer groups. One that drops out comes back with another."""
        listed = self.admin.list_consumer_groups().result().valid
        names = [group.group_id for group in listed if group.group_id.startswith(self.namespace)]
        groups = [future.result() for future in self.admin.describe_consumer_groups(names).values()]
        return {member.member_id for group in groups for member in group.members}

    def wait_for_members(self, count):
        """Until so many workers have their partitions of the namespace's one model."""
        group = self.topic(self.work_topic())

        def settled():
            described = self.admin.describe_consumer_groups([group])[group].result()
            return described.state == ConsumerGroupState.STABLE and len(described.members) == count

        wait_until(settled, f"{count} workers")

    # The workers' own topic, of the namespace's one model

    def work_topic(self):
        def find():
            return next((name for name in self.topics() if name.startswith("work.")), None)

        return wait_until(find, "the work topic")

    def work_records(self):
        return self.follow(self.work_topic())

    def work_commit(self):
        """That of partition 0."""
        topic = self.topic(self.work_topic())
        asked = ConsumerGroupTopicPartitions(topic, [TopicPartition(topic, 0)])
        return self.admin.list_consumer_group_offsets([asked])[topic].result().topic_partitions[0]

    def commit_work(self, position):
        changed = ConsumerGroupTopicPartitions(position.topic, [position])
        self.admin.alter_consumer_group_offsets([changed])[position.topic].result()

    # Writing

    def produce(self, name, values, **options):
        """Returns each value's `partition:offset`, once all are acknowledged. `options` are those of
        Producer.produce: key, headers, partition, timestamp."""
        reports = {}
        for number, value in enumerate(values):

            def note(error, message, number=number):
                reports[number] = error or f"{message.partition()}:{message.offset()}"

            self._producer.produce(self.topic(name), value, on_delivery=note, **options)
        assert self._producer.flush(PATIENCE_S) == 0, "the broker did not acknowledge"
        origins = [reports[number] for number in range(len(reports))]
        assert all(isinstance(origin, str) and "None" not in origin for origin in origins), origins
        return origins

    def produce_anew(self, name, value, partition):
        """Through a new producer, which remembers nothing of the topic's past."""
        self._producer = Producer(self._connection | PRODUCER)
        self.produce(name, [value], partition=partition)

    def publish_all(self, jobs, validate=True, **options):
        """A job is a dict, which must fit the schema unless `validate` is off, or a record's raw value."""
        for job in jobs:
            if validate and isinstance(job, dict):
                self._validated("job", job)
        values = [json.dumps(job) if isinstance(job, dict) else job for job in jobs]
        return self.produce("requests", values, **options)

    def publish(self, job, **options):
        return self.publish_all([job], **options)[0]

    def cancel(self, job_id, **fields):
        self.produce("control", [json.dumps(self._validated("control", {"cancel": job_id, **fields}))])

    # Reading

    def follow(self, name):
        """Reads this topic too, from its start, and returns the growing list of its messages. Those of
        `tokens` and `tokens.*` also go to `streams`."""
        topic = self.topic(name)
        if topic not in self._received:
            count = wait_until(lambda: self.topics().get(name), f"the topic {name}")
            self._received[topic] = []
            partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(count)]
            self._consumer.incremental_assign(partitions)
        return self._received[topic]

    def follow_new_partitions(self, name):
        topic = self.topic(name)
        self._producer.list_topics(topic, PATIENCE_S)  # or it would not write to them for minutes
        if topic in self._received:
            self._consumer.list_topics(topic, PATIENCE_S)
            known = sum(entry.topic == topic for entry in self._consumer.assignment())
            numbers = range(known, self.topics()[name])
            self._consumer.incremental_assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in numbers])

    def wait_until(self, condition, what, timeout_s=PATIENCE_S):
        """Reads until the condition holds, and returns its value."""
        self.follow("tokens")
        return wait_until(condition, what, timeout_s, pause=self.read)

    def messages(self, name):
        """All that the topic holds now."""
        received = self.follow(name)
        partitions = [entry for entry in self._consumer.assignment() if entry.topic == self.topic(name)]
        marks = [wait_until(partial(self._watermarks, entry), f"a leader of {name}") for entry in partitions]
        total = sum(high - low for low, high in marks)
        self.wait_until(lambda: len(received) >= total, f"the end of {name}")
        return list(received)

    def _watermarks(self, partition):
        try:
            return self._consumer.get_watermark_offsets(partition, timeout=PATIENCE_S)
        except KafkaException as error:
            if error.args[0].code() not in WHILE_A_BROKER_STARTS:
                raise

    def kv_events(self):
        return [self._validated("kv-events", json.loads(each.value())) for each in self.messages("kv-events")]

    def wait_for_tokens(self, origin, count=1):
        """Returns the stream, which later waits go on filling."""
        stream = self.streams[origin]
        self.wait_until(lambda: len(stream.token_ids) >= count or stream.done, f"{count} tokens of {origin}")
        assert len(stream.token_ids) >= count, stream.last
        return stream

    def run_in_pulses(self, worker, origins, count):
        """Until each job has `count` tokens. The worker is stopped whenever the test reads, and stays so, so
        that a slow reader cannot let it finish."""
        deadline = time.monotonic() + PATIENCE_S
        while min(len(self.streams[origin].token_ids) for origin in origins) < count:
            assert not any(self.streams[origin].done for origin in origins)
            assert time.monotonic() < deadline
            worker.signal(signal.SIGCONT)
            time.sleep(PULSE_S)
            worker.signal(signal.SIGSTOP)
            self.messages("tokens")

    def answer(self, origin, timeout_s=PATIENCE_S):
        """The stream, once it is done."""
        stream = self.streams[origin]
        self.wait_until(lambda: stream.done, f"the end of {origin}", timeout_s)
        return stream

    def answers(self, origins):
        return [self.answer(origin) for origin in origins]

    def run(self, job, **options):
        return self.answer(self.publish(job, **options))

    def run_all(self, jobs, **options):
        return self.answers(self.publish_all(jobs, **options))

    def read(self):
        self._watch()
        first = self._consumer.poll(0.05)
        for message in [] if first is None else [first, *self._consumer.consume(1000, 0)]:
            if message.error():
                continue  # The consumer recovers by itself from a broker that is unreachable.
            self._received[message.topic()].append(message)
            if (
                message.topic().startswith(self.topic("tokens")) and message.value()
            ):  # a gateway's marks are empty
                record = self._validated("stream-record", json.loads(message.value().decode()))
                self.streams[self.stream_key(record)].add(record, message)
