/* A tool's first steps with Kafka. */
#pragma once

#include "kafka/producer.h"

enum {
    SILENCE_MS = 3000,      /* after this a tool says what it waits for */
    REQUEST_MS = 10000,     /* after this a broker counts as unreachable */
    PROBE_MS = 1000,        /* for a question that can be asked again later */
    BROKER_SKEW_MS = 60000, /* how far the brokers' clocks may differ among themselves */
    NUMBER_SIZE = 24
};

/* Blocks until a broker answers. */
bool connection_open(rd_kafka_t *client, const struct kafka_settings *settings, struct error *error);

/* Blocks until a broker answers, the namespace exists, and the topic does. */
bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error);

/* Blocks. As topic_partition_count, but it tells why there are none. */
rd_kafka_resp_err_t connection_describe(int *partition_count, rd_kafka_t *client, const char *topic,
                                        int timeout_ms);

/* Whether another producer could write the record that this one has failed to. Before 2.3, librdkafka's
 * may fail for good when a broker restarts. */
bool connection_may_start_again(rd_kafka_t *producer, rd_kafka_resp_err_t refusal);

/* Returns false. */
bool connection_explain_refusal(rd_kafka_t *producer, const char *topic, rd_kafka_resp_err_t refusal,
                                struct error *error);

/* Of a topic that was deleted while we used it. Zeroed at first. */
struct absence {
    int64_t since_ms;
    bool was_overdue;
};

/* Takes a result of topic_partition_count. True once, when the topic has been missing for so long that
 * whoever deleted it seems not to be making it again. */
bool absence_is_overdue(struct absence *absence, const char *topic, int partition_count);

/* Pauses after a failed lookup, since a topic that another program has just created has no leader for a
 * moment. False once the monotonic deadline has passed. */
bool connection_may_retry(int64_t deadline_ms);

/* As topic_find_offsets, but it tries again for as long as a new topic may have no leader. */
bool connection_find_offsets(int64_t *offsets, rd_kafka_t *client, const char *topic, int32_t first,
                             int count, int64_t when, struct error *error);

/* The requests topic, before the producer has used it. While the handle is held, the partitions take turns
 * whatever the keys, so that jobs which are published together cost one request, one fetch and one commit. */
rd_kafka_topic_t *connection_open_requests(rd_kafka_t *producer, const char *namespace);
