"""The faults that operators and producers cause, as a part of a Storm."""

import json
import signal
import time

from confluent_kafka import Producer

from support import operations
from support.client import CONNECTION
from support.waiting import PATIENCE_S

RESETS = ("earliest", "latest", "current", "nothing")


class OperatorFaults:
    def reset_offsets(self, to):
        """Of both groups, while jobs are running, queued and new."""
        self._pass(self._rng.uniform(0, 0.5))
        number = self._rng.choice([signal.SIGTERM, signal.SIGKILL])
        for worker in self._all_workers():
            worker.signal(number)
        for worker in self._all_workers():
            assert worker.wait() in (0, -signal.SIGKILL), worker.log
        self._publish(4)
        for group in ("intake", self.client.work_topic()):
            operations.reset_offsets(self.client, group, to)
        self._launch_all()

    def add_partitions(self):
        for name, count in self.client.topics().items():
            operations.add_partitions(self.client, name, count + 1)
            self.client.follow_new_partitions(name)
        self._request_partitions += 1
        self._publish(8)

    def recreate_work_topics(self):
        self._wait_for_answers()
        for name, count in self.client.topics().items():
            if name.startswith(("work.", "batch.")):
                operations.recreate_topic(self.client, name, count)
        self._publish(8)

    def recreate_requests(self):
        self._wait_for_answers()
        operations.recreate_topic(self.client, "requests", self._request_partitions)
        self._generation += 1
        self._publish(8)

    def stamp_oddly(self):
        """In seconds, a day ago, and in half an hour."""
        now_s = int(time.time())
        for timestamp in (now_s, 1000 * (now_s - 86400), 1000 * (now_s + 1800)):
            self._publish(4, timestamp=timestamp)

    def use_transactions(self):
        connection = CONNECTION | {"bootstrap.servers": self.stack.kafka.address}
        producer = Producer(connection | {"transactional.id": self.stack.namespace})
        producer.init_transactions(PATIENCE_S)
        for commits in (True, False, True, False):
            sent = {}
            producer.begin_transaction()
            for job in self._random_jobs(3):

                def note(error, message, job=job, sent=sent):
                    assert error is None, error
                    sent[self._key(f"{message.partition()}:{message.offset()}", job["id"])] = job

                partition = self._rng.randrange(self._request_partitions)
                producer.produce(
                    self.client.topic("requests"), json.dumps(job), partition=partition, on_delivery=note
                )
            assert producer.flush(PATIENCE_S) == 0
            (producer.commit_transaction if commits else producer.abort_transaction)(PATIENCE_S)
            (self.jobs if commits else self.aborted).update(sent)

    def skew_a_clock(self):
        """That worker stays until another fault ends it."""
        self._replace(self._victim(), signal.SIGTERM, clock_skew_s=self._rng.choice([-3600, 3600]))
