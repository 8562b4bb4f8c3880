"""Where jobs go in a fleet, and in which order."""

import itertools
import json

import pytest

from chaos.checker import answer_of
from support.jobs import endless, greedy, random_tokens
from support.load import jobs_by_worker, run_in_flight
from support.metrics import metric
from support.services import Service
from support.stack import MODEL_NAME, SHORT_SESSION, Stack
from support.waiting import wait_until

# However busy the machine is, Redis decides.
FLEET = {"threads": 1, "partitions": 8, "routing_deadline_ms": 5000}


def start_fleet(stack, count, **options):
    workers = [stack.launch_worker(**FLEET | options) for _ in range(count)]
    for worker in workers:
        worker.wait_until_ready()
    stack.client.wait_for_members(count)
    return workers


def on_prefix(prefix, number):
    return greedy(1, random_tokens(128, prefix) + random_tokens(8, 1000 + number))


def about(topic, question):
    system = f"You answer questions about topic {topic}. " + f"Topic {topic} is a wide one. " * 20
    return {"system": system, "messages": [{"role": "user", "content": question}], "max_tokens": 1}


def read_reports(redis_client, stack, field):
    """One number of each worker's load report."""
    place = {"speed": 1, "load": 2, "partitions": 4}[field]
    return [
        int(report.split()[place]) for report in redis_client.hvals(f"{stack.namespace}:cards:{MODEL_NAME}")
    ]


def wait_until_idle(redis_client, stack, count):
    """Until routers see no load, and no prefix that was only promised to a worker."""

    def is_idle():
        pending = [f"{stack.namespace}:charges:*", f"{stack.namespace}:worker:*:promised"]
        return (
            not any(map(redis_client.keys, pending))
            and read_reports(redis_client, stack, "load") == [0] * count
        )

    wait_until(is_idle, "the reports to show an idle fleet")


def wait_for_reports(redis_client, stack, count):
    """Until the reports, between them, have each of the eight partitions once."""

    def settled():
        counts = read_reports(redis_client, stack, "partitions")
        return len(counts) == count and all(counts) and sum(counts) == 8

    wait_until(settled, "the workers' reports")


def test_two_workers_share_the_load(stack, redis_client):
    start_fleet(stack, 2)
    wait_for_reports(redis_client, stack, 2)
    streams = stack.client.run_all([greedy(4, random_tokens(20, seed)) for seed in range(48)])
    shares = jobs_by_worker(streams)
    assert min(shares["w0"], shares["w1"]) >= 12
    stack.client.messages("tokens")
    assert len(stack.client.streams) == 48 and not any(stream.stale for stream in streams)


def test_a_prefix_sticks_to_its_worker(stack, redis_client):
    workers = start_fleet(stack, 3, http=0)
    wait_for_reports(redis_client, stack, 3)
    first = stack.client.run_all([about(topic, "Why?") for topic in range(9)], partition=0)
    assert len(jobs_by_worker(first)) > 1

    def count(name, label=""):
        return sum(metric(worker, name, label) for worker in workers)

    for topic in reversed(range(9)):
        wait_until_idle(redis_client, stack, 3)
        moves = count("sluice_moved_jobs_total")
        stream = stack.client.run(about(topic, "How so?"), partition=0)
        # A job that a starved worker is slow to start is right to leave it.
        assert stream.usage["cached_tokens"] > 100 or count("sluice_moved_jobs_total") > moves
    assert count("sluice_routed_jobs_total", '"cache"') == 9


def test_without_redis_a_prefix_sticks_by_its_hash(stack):
    start_fleet(stack, 3, redis=None)
    first = stack.client.run_all([about(topic, "Why?") for topic in range(9)], partition=0)
    again = [stack.client.run(about(topic, "How so?"), partition=0) for topic in reversed(range(9))]
    assert len(jobs_by_worker(first)) > 1
    # The bound on a worker's share may turn a job away from its prefix.
    assert sum(stream.usage["cached_tokens"] > 100 for stream in again) >= 7


def test_round_robin_ignores_prefixes(stack):
    start_fleet(stack, 2, router="round-robin")
    streams = [stack.client.run(on_prefix(0, number), partition=0) for number in range(8)]
    assert jobs_by_worker(streams) == {"w0": 4, "w1": 4}


@pytest.mark.parametrize("with_redis", [True, False])
def test_one_system_prompt_for_all_jobs_keeps_four_workers_busy(stack, redis_client, with_redis):
    start_fleet(stack, 4, **{} if with_redis else {"redis": None})
    if with_redis:
        wait_for_reports(redis_client, stack, 4)
    jobs = [about(0, f"Question {number}?") | {"max_tokens": 4} for number in range(48)]
    assert len(jobs_by_worker(run_in_flight(stack.client, jobs, 12))) == 4


def test_a_faster_worker_gets_more_of_a_burst(stack, redis_client):
    stack.start_worker(**FLEET, cpu_path="portable", max_num_batched_tokens=16)
    stack.start_worker(**FLEET, max_num_batched_tokens=16)
    wait_for_reports(redis_client, stack, 2)
    seeds = itertools.count()

    def burst(count, length):
        return stack.client.run_all([greedy(1, random_tokens(length, next(seeds))) for _ in range(count)])

    def both_are_timed():
        burst(2, 48)  # three steps for each, unless one of them moves
        wait_until_idle(redis_client, stack, 2)
        return all(read_reports(redis_client, stack, "speed"))

    wait_until(both_are_timed, "both workers' speeds")
    counts = jobs_by_worker(burst(24, 32))
    assert counts["w1"] > 2 * counts["w0"]


def test_a_worker_that_restarts_under_its_name_earns_nothing_from_its_old_blocks(stack, redis_client):
    def prefix_sets():
        return redis_client.keys(f"{stack.namespace}:worker:same-*:prefixes")

    first = stack.start_worker(*SHORT_SESSION, name="same", partitions=8)
    stack.client.run(on_prefix(1, 0))
    (old,) = wait_until(prefix_sets, "its prefixes")
    first.kill()
    stack.start_worker(name="other", **FLEET)
    assert stack.client.run(on_prefix(1, 1)).last["worker"].startswith("other")
    stack.start_worker(name="same", **FLEET)
    wait_for_reports(redis_client, stack, 2)
    assert stack.client.run(on_prefix(1, 2)).last["worker"].startswith("other")
    wait_until(lambda: old not in prefix_sets(), "the old prefixes to expire")


def test_after_a_flush_prefixes_lead_to_their_workers_again(build, model_dir, kafka, tmp_path):
    with Service("redis", tmp_path) as redis, Stack(build, model_dir, kafka, redis, tmp_path) as stack:
        start_fleet(stack, 2)
        with redis.client() as hints:
            wait_for_reports(hints, stack, 2)
            stack.client.run_all([on_prefix(prefix, 0) for prefix in range(6)])

            def key_count():
                return sum(hints.scard(key) for key in hints.keys("*:prefixes"))

            wait_until(lambda: key_count() == 6 * 4, "the prefixes")
            hints.flushall()
            wait_until(lambda: key_count() == 6 * 4, "the prefixes again")
            wait_for_reports(hints, stack, 2)
        assert all(
            stack.client.run(on_prefix(prefix, 1)).usage["cached_tokens"] == 128 for prefix in range(6)
        )


def queue_behind_a_long_job(stack, redis_client, *arguments, **options):
    """Sends a job to the worker that has its prefix, whose one slot is taken, while another is idle."""
    prefix = random_tokens(256, 0)
    for _ in range(2):
        stack.start_worker(*arguments, max_num_seqs=1, crawl_after=6, **FLEET, **options)
    wait_for_reports(redis_client, stack, 2)
    stack.client.wait_for_tokens(stack.client.publish(greedy(1000, prefix, id="long")))
    wait_until(lambda: redis_client.keys(f"{stack.namespace}:worker:*:prefixes"), "the prefix")
    job = greedy(6, prefix + random_tokens(48, 1))
    return job, stack.client.publish(job)


def forwards_of(stack, origin):
    """How often the job had been moved, for each of its records on the work topic."""
    forwards = [json.loads(dict(each.headers())["sluice-forward"]) for each in stack.client.work_records()]
    return sorted(each["moves"] for each in forwards if f"{each['source']}:{each['offset']}" == origin)


def test_a_job_that_waits_behind_its_prefix_moves_to_an_idle_worker(stack, redis_client, client):
    job, origin = queue_behind_a_long_job(stack, redis_client)
    stream = stack.client.answer(origin)
    assert stream.usage["cached_tokens"] == 0 and not stream.resumed
    (left,) = set(redis_client.hkeys(f"{stack.namespace}:cards:{MODEL_NAME}")) - {stream.last["worker"]}
    assert redis_client.zcard(f"{stack.namespace}:worker:{left}:promised") == 0
    stack.client.wait_until(lambda: forwards_of(stack, origin) == [0, 1], "both of its records")
    assert answer_of(stream) == answer_of(client.run(job))


def test_a_move_that_a_crash_repeats_starts_no_second_stream(stack, redis_client):
    _, origin = queue_behind_a_long_job(stack, redis_client, *SHORT_SESSION, fault="hang-after-a-move")
    stream = stack.client.answer(origin)
    for worker in stack.workers:
        worker.kill()
    stack.client.cancel("long")
    stack.start_worker()
    stack.client.wait_until(lambda: forwards_of(stack, origin) == [0, 1, 1], "the move to be repeated")
    stack.client.run_all([greedy(8)] * 8)
    assert stream.stale == []


def test_an_interactive_job_overtakes_a_backlog_of_batch_jobs_that_stays_in_kafka(stack, redis_client):
    stack.start_worker(max_num_seqs=4)
    batch = stack.client.publish_all([endless(id="batch", priority="batch")] * 1000, validate=False)
    key = f"{stack.namespace}:queue:{MODEL_NAME}"
    wait_until(lambda: redis_client.hget(key, "batch") == "996", "the queue's depth")
    assert stack.client.run(greedy(8)).finish_reason == "length"
    assert not any(stack.client.streams[origin].done for origin in batch)
    assert redis_client.hget(f"{stack.namespace}:queue-depth", MODEL_NAME) in ("996", "997")


def test_a_batch_job_finishes_while_interactive_jobs_keep_the_engine_full(stack):
    stack.start_worker(max_num_seqs=2)
    interactive = stack.client.publish_all([greedy(2, [100])] * 3000, validate=False, partition=0)
    assert stack.client.run(greedy(2, priority="batch")).finish_reason == "length"
    assert not stack.client.streams[interactive[-1]].done
