/* Reads chosen partitions on the event loop, in no consumer group, and gives each message to a callback. It
 * goes on when partitions are added, and when a topic is deleted and made again; whatever appears later is
 * read from its beginning. librdkafka reports neither change, so a background thread checks for them. */
#pragma once

#include "kafka/kafka_message.h"
#include "kafka/link.h"

struct consumer;
struct subscription;

struct subscription_spec {
    const char *topic;
    int partition_count;   /* as far as it is known */
    bool is_whole;         /* partitions that are found later are read too */
    int remake_partitions; /* unless 0: a reply topic, which is made again with so many if it stays deleted */

    /* Gets each record, and the end of a partition each time that it is reached. */
    void (*on_message)(void *context, const struct kafka_message *message);
    /* May be NULL. The number of partitions has changed, or the topic has been replaced by another. */
    void (*on_change)(void *context, int partition_count, bool is_replaced);
    void *context;
};

/* `properties` is as fetcher_new takes it. A topic that we may not read fails the link.
 *
 * A `strict` consumer is for topics that hold state. Every check then asks whether a log is still the same
 * one, and what was read of a missing topic counts until another takes its place. */
struct consumer *consumer_new(const struct kafka_link *link, const char *const *properties, bool is_strict,
                              struct error *error);

/* Before the link's producer. Takes NULL. */
void consumer_free(struct consumer *consumer);

/* For lookups, until the loop next runs. Once reading has started, each waits behind a fetch. */
rd_kafka_t *consumer_client(const struct consumer *consumer);

/* These two come before consumer_start, or from `on_change`. A topic has one subscription, which a second
 * call returns. A partition need not exist yet; one that is added twice starts at the lower offset. */
struct subscription *consumer_subscribe(struct consumer *consumer, const struct subscription_spec *spec);
void subscription_add(struct subscription *subscription, int32_t partition, int64_t offset);

/* Stops reading the topic for good. */
void subscription_close(struct subscription *subscription);

/* As of the last check; 0 while the topic is missing. */
int subscription_partition_count(const struct subscription *subscription);

/* The next offset to read of a partition that has been added; negative while that is unknown. */
int64_t subscription_position(const struct subscription *subscription, int32_t partition);

/* Nothing is fetched before the start, or after a stop. Starting again goes on from the same positions. */
void consumer_start(struct consumer *consumer);
void consumer_stop(struct consumer *consumer);

/* As consumer_start, but it reads every partition of its topics, and skips what is older than a Unix time. */
void consumer_start_at(struct consumer *consumer, int64_t since_ms);

/* Goes back to where each partition was first read. */
void consumer_rewind(struct consumer *consumer);

/* Whether every partition that exists has been read to its end once. */
bool consumer_has_ended(const struct consumer *consumer);

/* Whether all that was written before a monotonic time has been read. It must first look up the ends of the
 * logs, in the background, so ask again. */
bool consumer_has_read_until(struct consumer *consumer, int64_t when_ms);

/* For how long the brokers have not answered its checks. */
int64_t consumer_outage_ms(const struct consumer *consumer);
