"""Streams that go to a topic of the job's choice."""

import pytest

from support.jobs import greedy


@pytest.fixture(scope="module")
def inbox(client):
    client.create_topic("tokens.inbox", 3)
    client.follow("tokens.inbox")
    client.create_topic("elsewhere")
    return client.topic("tokens.inbox")


def places(stream):
    return {(message.topic(), message.partition()) for message in stream.messages}


def test_a_stream_goes_to_the_topic_and_partition_that_it_names(client, inbox):
    streams = client.run_all(
        [greedy(id="same", reply_topic=inbox, reply_partition=number) for number in range(3)]
    )
    assert [places(stream) for stream in streams] == [{(inbox, number)} for number in range(3)]
    assert [len(stream.token_ids) for stream in streams] == [8] * 3


def test_either_field_may_be_given_alone(client, inbox):
    by_topic, by_partition = client.run_all([greedy(reply_topic=inbox), greedy(reply_partition=1)])
    assert {topic for topic, _ in places(by_topic)} == {inbox}
    assert places(by_partition) == {(client.topic("tokens"), 1)}


def test_an_error_goes_to_the_reply_topic_too(client, inbox):
    stream = client.run(greedy(reply_topic=inbox, reply_partition=2, model="absent"))
    assert (stream.error["code"], places(stream)) == ("model_not_found", {(inbox, 2)})


@pytest.mark.parametrize(
    ("topic", "partition", "field"),
    [
        ("tokens.missing", None, "reply_topic"),
        ("tokens.inbox", 3, "reply_partition"),
        ("elsewhere", None, "reply_topic"),
        ("requests", None, "reply_topic"),
        ("tokens.not a name", None, "reply_topic"),
    ],
)
def test_an_unusable_destination_is_an_error_on_the_usual_topic(client, inbox, topic, partition, field):
    before = client.topics()
    unusable = greedy(reply_topic=client.topic(topic), reply_partition=partition)
    refused, neighbour = client.run_all([unusable, greedy()], partition=0, validate=False)
    assert refused.error["code"] == "invalid_request"
    assert field in refused.error["message"]
    assert refused.messages[0].topic() == client.topic("tokens")
    assert len(neighbour.token_ids) == 8
    assert client.topics() == before


def test_the_operator_may_allow_more_topics_but_none_of_sluices_own(stack):
    client = stack.client
    client.create_topic("answers")
    stack.start_worker(allow_reply_topic=client.topic(""))
    client.publish(greedy(1, id="allowed", reply_topic=client.topic("answers")))
    answers = client.follow("answers")
    client.wait_until(lambda: answers, "a record on the allowed topic")
    assert answers[0].key() == b"allowed"
    own = ["requests", "control", "models", "kv-events", "dead-letters", "work.any", "batch.any"]
    for refused in client.run_all([greedy(1, reply_topic=client.topic(name)) for name in own]):
        assert "one of Sluice's own" in refused.error["message"]
