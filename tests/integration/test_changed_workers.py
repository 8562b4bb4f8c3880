"""A job is pinned when it starts, one answer comes from one model, and other workers' streams run on."""

import signal

import pytest

from chaos.checker import answer_of
from support.jobs import chat, endless, greedy
from support.journal import wait_for_saved_tokens

OTHER_TEMPLATE = "{% for message in messages %}Q: {{ message.content }}\nA:{% endfor %}"


@pytest.fixture
def other_weights(model_dir, altered_checkpoint):
    weights = bytearray((model_dir / "model.safetensors").read_bytes())
    weights[-1000] ^= 1
    return altered_checkpoint("model.safetensors", weights)


def start_both_kinds(stack, job):
    """The origins of a streamed and an unstreamed job, which have tokens."""
    origins = stack.client.publish_all([job, job | {"stream": False}])
    stack.client.wait_for_tokens(origins[0])
    wait_for_saved_tokens(stack.client, origins[1])
    return origins


def test_a_job_keeps_the_template_and_defaults_that_it_started_with(stack, client):
    job = chat("Tell a long story.", 120, ignore_eos=True, seed=5, temperature=1)
    first = stack.start_worker(crawl_after=5)
    origins = start_both_kinds(stack, job)
    assert first.stop() == 0
    stack.start_worker(
        chat_template=OTHER_TEMPLATE, force_think=True, override_generation_config='{"top_k": 2}'
    )
    undisturbed = answer_of(client.run(job))
    for stream in stack.client.answers(origins):
        assert answer_of(stream) == undisturbed
        assert stream.last["attempt"] > 0 and "exact" not in stream.last
    assert answer_of(stack.client.run(job)) != undisturbed


def test_with_other_weights_only_a_job_that_has_delivered_nothing_starts_again(stack, other_weights):
    job = greedy(120, logprobs=1)
    first = stack.start_worker(crawl_after=5)
    streamed, unstreamed = start_both_kinds(stack, job)
    assert first.stop() == 0
    stack.client.messages("tokens")
    sent = stack.client.streams[streamed].token_ids
    stack.start_worker(model=other_weights)
    stream = stack.client.answer(streamed)
    assert (stream.error["code"], stream.token_ids) == ("model_changed", sent)
    assert answer_of(stack.client.answer(unstreamed)) == answer_of(stack.client.run(job))


def test_streams_are_finished_before_their_partitions_go_to_other_weights(stack, client, other_weights):
    first = stack.start_worker(crawl_after=5, router="round-robin", shutdown_timeout_s=600)
    origins = stack.client.publish_all([greedy(200)] * 4)
    for origin in origins:
        stack.client.wait_for_tokens(origin)
    stack.start_worker(model=other_weights)
    first.signal(signal.SIGTERM)
    first.wait_for_log("finishing its streams first")
    first.signal(signal.SIGCONT)
    assert first.wait() == 0
    undisturbed = answer_of(client.run(greedy(200)))
    assert [answer_of(stream) for stream in stack.client.answers(origins)] == [undisturbed] * 4
    assert stack.client.run(greedy()).last["worker"].startswith("w1-")


def test_only_the_streams_of_partitions_that_change_hands_are_disturbed(stack):
    client = stack.client
    options = {"crawl_after": 1, "router": "round-robin", "threads": 1, "partitions": 6}

    def disturbed_by(change, fewest):
        """The streams that are taken over. New jobs on every partition show that all have their owners."""
        before = {origin: client.streams[origin].last["attempt"] for origin in origins}

        def taken_over():
            return {origin for origin in origins if client.streams[origin].last["attempt"] > before[origin]}

        change()
        client.wait_until(lambda: len(taken_over()) >= fewest, f"{fewest} takeovers")
        client.run_all([greedy(1)] * 18)
        for origin in origins:
            client.wait_for_tokens(origin, len(client.streams[origin].token_ids) + 2)
        return taken_over()

    stack.start_worker(**options)
    origins = client.publish_all([endless()] * 6)
    streams = [client.wait_for_tokens(origin) for origin in origins]
    assert len(disturbed_by(lambda: stack.start_worker(**options), 3)) == 3
    # The third's share is two, perhaps of two owners. One that finds it with half of that keeps its own.
    moved = disturbed_by(lambda: stack.start_worker(**options), 1)
    moved_back = disturbed_by(stack.workers[2].stop, len(moved))
    assert moved <= moved_back
    assert len(moved_back) <= 2
    assert not any(stream.stale for stream in streams)
