"""Three decode workers and a prefill worker, a flow of mixed jobs, and a seeded sequence of faults."""

import contextlib
import functools
import random
import signal
import time
from collections import Counter, defaultdict

from chaos.checker import CountingStream
from chaos.operators import RESETS, OperatorFaults
from support.jobs import STORY, chat, greedy, random_tokens, sampled

WORKERS = 3
REQUEST_PARTITIONS = 8
DECODE_OPTIONS = {
    "role": "decode",
    "max_local_prefill_length": 16,
    "remote_prefill_timeout_ms": 2000,
    "log_level": "debug",  # for remote_prefills
}
SILENCE_S = 45  # jobs that are unfinished after so long without any record are lost

JOB_KINDS = [
    lambda count, rng: greedy(count, random_tokens(rng.randint(1, 60), rng.randrange(20))),
    lambda count, rng: sampled(count, temperature=1.2, top_p=0.9, top_k=50),
    lambda count, rng: sampled(count, frequency_penalty=0.5, presence_penalty=0.3, repetition_penalty=1.2),
    lambda count, rng: sampled(count, stop=[" the sea", "END", "ing t"], min_tokens=count // 2, seed=0),
    lambda count, rng: sampled(count, temperature=2),  # characters split over tokens
    lambda count, rng: sampled(count, stream=False, n=rng.randint(1, 2)),
    lambda count, rng: sampled(2 * count, stream=False, logprobs=1, priority="batch"),
    lambda count, rng: greedy(count, stream=False, timeout=1500),  # which a wrong clock would end
    lambda count, rng: sampled(count // 2 + 1, n=3),
    lambda count, rng: chat(f"Continue: {STORY}", count, temperature=0.8, logprobs=True, top_logprobs=2),
    lambda count, rng: sampled(count, random_tokens(rng.randint(17, 80), rng.random()), logprobs=1),
    lambda count, rng: greedy(count, top_p=7),  # rejected
]


class Storm(OperatorFaults):
    """`arguments` go to every worker. `session_s` is how long a dead one's partitions stay its own."""

    def __init__(self, stack, seed, arguments=(), session_s=6, say=lambda line: None):
        self.stack = stack
        self.client = stack.client
        self.client.streams = defaultdict(CountingStream)
        self.client.stream_key = lambda record: self._key(record["origin"], record["id"])
        self.jobs = {}  # by the keys of their streams
        self.aborted = {}
        self.faults = Counter()
        self._rng = random.Random(seed)
        self._arguments = arguments
        self._session_s = session_s
        self._say = say
        self._request_partitions = REQUEST_PARTITIONS
        self._generation = 0  # of the requests topic
        self._launch_all()
        self._wait_for_workers()

    def run(self, job_count, fault_count, resets=RESETS):
        methods = [
            self.kill,
            self.die_forwarding,
            self.terminate,
            self.freeze,
            self.die_fencing,
            self.restart_broker,
            self.join,
            self.kill_in_takeover,
            self.restart_redis,
            self.end_prefill_worker,
            self.spoil_transfer,
            self.add_partitions,
            self.recreate_work_topics,
            self.recreate_requests,
            self.stamp_oddly,
            self.use_transactions,
            self.skew_a_clock,
        ]
        kinds = [(each.__name__, each) for each in methods]
        kinds += [(f"reset_to_{to}", functools.partial(self.reset_offsets, to)) for to in resets]
        for number in range(fault_count):
            if number % len(kinds) == 0:
                self._rng.shuffle(kinds)
            name, fault = kinds[number % len(kinds)]
            self._say(f"fault {number + 1} of {fault_count}: {name}; {self._unfinished()} jobs open")
            share = (job_count - len(self.jobs)) // (fault_count - number)
            self._publish(max(share, 4))
            fault()
            self.faults[name] += 1
            self._wait_for_workers()
        self._wait_for_answers()
        for worker in self._all_workers():
            assert worker.stop() == 0, worker.log

    def remote_prefills(self):
        """How many were completed, and how many were finished by the decode worker."""
        logs = "".join(worker.log for worker in self.stack.workers)
        return logs.count("a remote prefill brought"), logs.count("a remote prefill ends after")

    # The faults. Each leaves all four workers, if only starting ones.

    def kill(self):
        self._pass(self._rng.uniform(0, 1))
        self._replace(self._victim(), signal.SIGKILL)

    def terminate(self):
        self._pass(self._rng.uniform(0, 1))
        victim = self._victim()
        self._replace(victim, signal.SIGTERM)
        assert victim.wait() == 0, victim.log

    def join(self):
        self._workers.append(self._launch())
        self._wait_for_workers()
        self._pass(self._rng.uniform(0, 1))
        assert self._workers.pop(0).stop() == 0

    def freeze(self):
        """Some wake before their session ends, and some as zombies."""
        self._pass(self._rng.uniform(0, 0.5))
        victim = self._victim()
        victim.signal(signal.SIGSTOP)
        self._pass(self._session_s * self._rng.choice([0.5, 1.1, 1.5]))
        victim.signal(signal.SIGCONT)

    def kill_in_takeover(self):
        fences = self._fences()
        self._replace(self._victim(), signal.SIGTERM)
        self._pass(3, until=lambda: self._fences() > fences)
        self._replace(self._victim(), signal.SIGKILL)

    def die_forwarding(self):
        victim = self._launch(fault="die-forwarding", fault_after=self._rng.randint(1, 3))
        self._pass(30, until=lambda: "ready" in victim.log or victim.process.poll() is not None)
        while victim.process.poll() is None:
            self._publish(8)
            self._pass(1, until=lambda: victim.process.poll() is not None)

    def die_fencing(self):
        victim = self._launch(fault="die-fencing", fault_after=self._rng.randint(0, 2))
        self._pass(30, until=lambda: "ready" in victim.log or victim.process.poll() is not None)
        self._pass(2, until=lambda: victim.process.poll() is not None)
        victim.kill()  # if it inherited too few jobs

    def restart_broker(self):
        self._pass(self._rng.uniform(0, 0.5))
        self._rng.choice([self.stack.kafka.stop, self.stack.kafka.kill])()
        self.stack.kafka.start()
        self.client.renew_admin()

    def restart_redis(self):
        self.stack.redis.kill()
        self._pass(self._rng.uniform(0, 1))
        self.stack.redis.start()

    def end_prefill_worker(self):
        self._pass(self._rng.uniform(0, 0.3))
        number = self._rng.choice([signal.SIGKILL, signal.SIGTERM])
        self._prefill_worker.signal(number)
        assert self._prefill_worker.wait() in (0, -signal.SIGKILL), self._prefill_worker.log
        self._prefill_worker = self._launch_prefill_worker()

    def spoil_transfer(self):
        """The prefill worker gives way to one that fails in the middle of sending."""
        fault = self._rng.choice(["die-sending-blocks", "freeze-sending-blocks", "corrupt-blocks"])
        victim = self._launch_prefill_worker(fault=fault, fault_after=self._rng.randint(0, 2))
        self._pass(30, until=lambda: "ready" in victim.log or victim.process.poll() is not None)
        assert self._prefill_worker.stop() == 0, self._prefill_worker.log
        self._publish(12)
        self._pass(3, until=lambda: victim.process.poll() is not None)
        victim.kill()
        self._prefill_worker = self._launch_prefill_worker()

    # Their parts

    def _launch(self, **options):
        options = DECODE_OPTIONS | options
        return self.stack.launch_worker(*self._arguments, threads=1, max_num_seqs=8, partitions=6, **options)

    def _launch_prefill_worker(self, **options):
        return self._launch(role="prefill", max_num_batched_tokens=32, **options)

    def _launch_all(self):
        self._workers = [self._launch() for _ in range(WORKERS)]
        self._prefill_worker = self._launch_prefill_worker()

    def _all_workers(self):
        return [*self._workers, self._prefill_worker]

    def _victim(self):
        return self._rng.choice(self._workers)

    def _replace(self, victim, number, **options):
        self._pass(30, until=lambda: "ready" in victim.log)  # before that it may not handle signals
        victim.signal(number)
        self._workers[self._workers.index(victim)] = self._launch(**options)

    def _wait_for_workers(self):
        self.client.wait_until(
            lambda: all("ready" in each.log for each in self._all_workers()), "the workers"
        )

    @staticmethod
    def _key(origin, job_id):
        """A new requests topic has the old origins again, so ids begin with its generation."""
        return f"{job_id.partition('-')[0]}/{origin}"

    def _random_jobs(self, count):
        for number in range(count):
            tokens = (
                self._rng.randint(100, 200) if number % 12 == 0 and count > 4 else self._rng.randint(1, 32)
            )
            name = f"{self._generation}-{self._rng.randrange(500)}"
            yield self._rng.choice(JOB_KINDS)(tokens, self._rng) | {"id": name}

    def _publish(self, count, **options):
        by_partition = defaultdict(list)
        for job in self._random_jobs(count):
            by_partition[self._rng.randrange(self._request_partitions)].append(job)
        for partition, jobs in by_partition.items():
            origins = self.client.publish_all(jobs, validate=False, partition=partition, **options)
            self.jobs |= {
                self._key(origin, job["id"]): job for origin, job in zip(origins, jobs, strict=True)
            }

    def _pass(self, seconds, until=lambda: False):
        end = time.monotonic() + seconds
        self.client.wait_until(lambda: time.monotonic() > end or until(), "time to pass")

    def _fences(self):
        return sum(
            bool(record.get("resumed")) for each in self.client.streams.values() for record in each.records
        )

    def _unfinished(self):
        return sum(not self.client.streams[origin].done for origin in self.jobs)

    def _wait_for_answers(self):
        received = self.client.follow("tokens")
        with contextlib.suppress(TimeoutError):
            while self._unfinished():
                count = len(received)
                self.client.wait_until(lambda seen=count: len(received) > seen, "a record", SILENCE_S)
