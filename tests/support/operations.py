"""What operators do to a namespace's topics and groups. Topics are named without the namespace."""

from confluent_kafka import OFFSET_END, ConsumerGroupState, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions, OffsetSpec

from support.waiting import wait_until


def delete_records(client, topic, partition, before=OFFSET_END):
    """As retention would. This one takes the topic's full name."""
    for future in client.admin.delete_records([TopicPartition(topic, partition, before)]).values():
        future.result()


def committed(client, group):
    name = client.topic(group)
    asked = ConsumerGroupTopicPartitions(name)
    return client.admin.list_consumer_group_offsets([asked])[name].result().topic_partitions


def wait_until_empty(client, group):
    name = client.topic(group)

    def is_empty():
        return client.admin.describe_consumer_groups([name])[name].result().state == ConsumerGroupState.EMPTY

    wait_until(is_empty, f"the group {group} to be empty")


def reset_offsets(client, group, to):
    """`to` is earliest, latest or current, as for kafka-consumer-groups.sh; or nothing, as after expiry."""
    wait_until_empty(client, group)
    name = client.topic(group)
    if to == "nothing":
        client.admin.delete_consumer_groups([name])[name].result()
        return
    positions = [TopicPartition(each.topic, each.partition, each.offset) for each in committed(client, group)]
    if to != "current":
        found = client.admin.list_offsets({each: getattr(OffsetSpec, to)() for each in positions})
        positions = [TopicPartition(at.topic, at.partition, end.result().offset) for at, end in found.items()]
    client.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(name, positions)])[name].result()


def wait_until_served(client, name, count):
    """A broker lists a new partition before it serves it. If a producer's first batch comes too early and its
    second does not, the first is lost, and may even be reported as delivered (KAFKA-15591)."""

    def is_served():
        asked = {TopicPartition(client.topic(name), number): OffsetSpec.latest() for number in range(count)}
        return not any(future.exception() for future in client.admin.list_offsets(asked).values())

    wait_until(is_served, f"the partitions of {name}")


def add_partitions(client, name, total):
    topic = client.topic(name)
    client.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
    wait_until(lambda: client.topics()[name] == total, f"the new partitions of {name}")
    wait_until_served(client, name, total)


def delete_topic(client, name):
    topic = client.topic(name)
    client.admin.delete_topics([topic])[topic].result()


def recreate_topic(client, name, partitions):
    delete_topic(client, name)
    wait_until(lambda: name not in client.topics(), f"the topic {name} to go")
    client.create_topic(name, partitions, {"message.timestamp.type": "LogAppendTime"})
    wait_until_served(client, name, partitions)
