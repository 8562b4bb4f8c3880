"""A stream goes on at the next token, whatever happens to its worker."""

import re
import signal
import subprocess
import sys
from pathlib import Path

from chaos.checker import answer_of, ran_again
from support.jobs import chat, endless, greedy, sampled
from support.stack import SHORT_SESSION

ROOT = Path(__file__).resolve().parents[2]

# Between them, every kind of state that a replay must rebuild.
JOBS = [
    sampled(150, seed=0, frequency_penalty=0.6, repetition_penalty=1.3, stop=["zzz", " the qq"]),
    sampled(150, temperature=2, logprobs=2),
    sampled(150, n=3, top_p=0.9),
    sampled(150, stream=False, n=2),
    chat("Tell a long story.", 150, ignore_eos=True),
]
UNHURRIED = {"crawl_after": 20}  # so that no job ends before its worker does


def start_jobs(stack):
    origins = stack.client.publish_all(JOBS)
    stack.client.wait_for_tokens(origins[-1], 3)
    return origins


def assert_undisturbed(stack, origins, reference):
    streams = stack.client.answers(origins)
    assert any(stream.resumed for stream in streams)
    again = [job | {"seed": stream.last["seed"]} for job, stream in zip(JOBS, streams, strict=True)]
    assert list(map(answer_of, streams)) == list(map(answer_of, reference.run_all(again)))
    stack.client.messages("tokens")
    assert not any(map(ran_again, streams))
    return streams


def test_after_kill_9_another_worker_continues_with_default_settings_and_no_redis(stack, client):
    first = stack.start_worker(redis=None, **UNHURRIED)
    origins = start_jobs(stack)
    first.kill()
    stack.start_worker(redis=None, threads=1, block_size=32)
    streams = assert_undisturbed(stack, origins, client)
    assert all(stream.last["worker"].startswith("w1-") and not stream.stale for stream in streams)


def test_the_last_worker_to_stop_leaves_its_jobs_for_the_next(stack, client):
    first = stack.start_worker(**UNHURRIED)
    origins = start_jobs(stack)
    assert first.stop() == 0
    assert stack.client.group_members() == set()  # so the next waits for no timeout
    stack.start_worker()
    assert not any(stream.stale for stream in assert_undisturbed(stack, origins, client))


def test_a_second_signal_stops_at_once_and_as_safely(stack, client):
    first = stack.start_worker(*SHORT_SESSION, **UNHURRIED)
    origins = start_jobs(stack)
    first.signal(signal.SIGSTOP)
    first.signal(signal.SIGTERM)
    first.signal(signal.SIGINT)
    first.signal(signal.SIGCONT)
    assert first.wait() == 0
    assert "stopped at once" in first.log
    stack.start_worker()
    assert_undisturbed(stack, origins, client)


def test_a_worker_that_wakes_after_its_jobs_were_taken_changes_no_answer(stack, client):
    zombie = stack.start_worker(*SHORT_SESSION, threads=1, **UNHURRIED)
    origins = start_jobs(stack)
    zombie.signal(signal.SIGSTOP)
    stack.start_worker(threads=1)
    stack.client.wait_until(lambda: stack.client.streams[origins[-1]].resumed, "the takeover")
    zombie.signal(signal.SIGCONT)
    assert_undisturbed(stack, origins, client)
    assert zombie.stop() == 0


def test_short_jobs_that_finished_behind_a_long_one_are_not_run_again(stack):
    first = stack.start_worker(*SHORT_SESSION, partitions=1)
    long = stack.client.publish(endless())
    stream = stack.client.wait_for_tokens(long)
    short = stack.client.run_all([greedy(1, [100])] * 300)
    first.kill()
    stack.start_worker()
    stack.client.wait_until(lambda: stream.resumed and stream.last["token_ids"], "the long job to go on")
    stack.client.run(greedy(2))
    assert not any(each.resumed or each.stale for each in short)


def test_text_that_was_held_back_for_a_stop_string_survives(stack, tokenizer):
    held, following = tokenizer.token_to_id("E"), tokenizer.token_to_id("ast")
    bias = {str(held): 100, str(following): 70}
    hung = stack.start_worker(*SHORT_SESSION, fault="hang-after-a-token")
    origin = stack.client.publish(greedy(2, "Go", stop="END", logit_bias=bias, repetition_penalty=2))
    assert stack.client.wait_for_tokens(origin).text == ""
    hung.kill()
    stack.start_worker()
    stream = stack.client.answer(origin)
    assert (stream.token_ids, stream.text) == ([held, following], "East")


def test_a_forward_that_a_crash_repeats_starts_no_second_stream(stack):
    stack.client.create_topic("requests")
    origins = stack.client.publish_all([greedy(2)] * 6)
    hung = stack.launch_worker(*SHORT_SESSION, fault="hang-forwarding", fault_after=4)
    stack.client.wait_until(lambda: len(stack.client.work_records()) == 4, "four forwards")
    hung.kill()
    stack.start_worker(redis=None)  # or it might move a job, which is one more record
    streams = stack.client.answers(origins)
    stack.client.run_all([greedy(8)] * 4)
    assert len(stack.client.messages(stack.client.work_topic())) == 4 + 6 + 4
    assert not any(stream.stale for stream in streams)


def test_restoring_five_times_with_no_new_job_skips_nothing(stack):
    worker = stack.start_worker(partitions=1)
    long = stack.client.publish(endless(id="long"))
    stream = stack.client.wait_for_tokens(long)
    stack.client.run(greedy(2))
    for attempt in range(1, 6):
        assert worker.stop() == 0
        assert stack.client.work_commit().offset == 0
        worker = stack.start_worker()
        stack.client.wait_until(lambda at=attempt: stream.last["attempt"] >= at, "the takeover")
    assert not any(record.get("alone") for record in stream.records)  # orderly stops do not count
    stack.client.cancel("long")
    assert stack.client.answer(long).finish_reason == "cancelled"
    assert stack.client.run(greedy(2)).finish_reason == "length"
    assert worker.stop() == 0
    assert stack.client.work_commit().offset == len(stack.client.messages(stack.client.work_topic())) == 3


def test_workers_that_join_and_leave_under_a_backlog_run_each_job_once(stack):
    def start():
        return stack.start_worker(threads=1, max_num_seqs=8)

    workers = [start()]
    origins = []
    for _ in range(3):
        origins += stack.client.publish_all([greedy(1, [100])] * 600)
        workers.append(start())
        assert workers.pop(0).stop() == 0
    streams = stack.client.answers(origins)
    stack.client.messages("tokens")
    assert all(len(stream.token_ids) == 1 and not stream.stale for stream in streams)


def test_cancels_and_deadlines_hold_across_a_takeover(stack):
    first = stack.start_worker()
    cancelled, expired = stack.client.publish_all([endless(id="cancelled", n=2), endless(timeout=3)])
    stack.client.wait_for_tokens(cancelled, 2)
    first.stop()
    stack.client.cancel("cancelled")
    stack.start_worker()
    stream = stack.client.answer(cancelled)
    assert [stream.choice(index).finish_reason for index in range(2)] == ["cancelled"] * 2
    assert stream.usage["completion_tokens"] == len(stream.token_ids)
    assert stack.client.answer(expired).error["code"] == "deadline_exceeded"


def test_the_reader_in_the_docs_prints_a_resumed_answer_exactly(stack, tmp_path):
    first = stack.start_worker(**UNHURRIED)
    origin = stack.client.publish(greedy(150, id="documented"))
    stream = stack.client.wait_for_tokens(origin, 3)
    first.stop()
    stack.start_worker()
    stack.client.wait_until(lambda: stream.resumed, "the takeover")
    stale = b'{"id":"documented","origin":"%s","attempt":0,"seq":2,"index":0,"token_ids":[],"text":"STALE"}'
    stack.client.produce("tokens", [stale % origin.encode()], key="documented")
    stack.client.answer(origin)

    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL).group(1)
    code = code.replace("localhost:9092", stack.kafka.address).replace("llm.", stack.client.topic(""))
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdout=subprocess.PIPE, text=True) as reader:
        try:
            assert reader.stdout.readline() == f"documented {stream.text!r}\n"
        finally:
            reader.kill()
