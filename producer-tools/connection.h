/* A tool's first steps with Kafka. */
#pragma once

#include "transport/kafka/topics.h"

enum {
    SILENCE_MS = 3000,  /* after this a tool says what it waits for */
    REQUEST_MS = 10000, /* after this a broker counts as unreachable */
};

/* Blocks until a broker answers and the topic exists. */
bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error);

/* Pauses after a failed lookup, since a topic that another program has just created has no leader for a
 * moment. False once the monotonic deadline has passed. */
bool connection_may_retry(int64_t deadline_ms);

/* Blocks. The offsets of a partition's oldest record and of its next. */
bool connection_find_span(int64_t *start, int64_t *end, rd_kafka_t *client, const char *topic,
                          int32_t partition, struct error *error);

/* The requests topic, before the producer has used it. While the handle is held, the partitions take turns
 * whatever the keys, so that jobs which are published together cost one request, one fetch and one commit. */
rd_kafka_topic_t *connection_open_requests(rd_kafka_t *producer, const char *namespace);
