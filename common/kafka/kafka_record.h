/* A Kafka record, and how its place is spelt. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "protocol/stream_record.h"

/* Any pointer may be NULL, which Kafka tells apart from empty. */
struct kafka_record {
    const char *key;
    size_t key_length;
    const char *value;
    size_t value_length;
    rd_kafka_headers_t *headers;
};

/* Valid while the message is. */
struct kafka_record kafka_record_view(const rd_kafka_message_t *message);

/* What its key and headers take in memory, about. */
size_t kafka_record_wrapping_bytes(const struct kafka_record *record);

/* A message keeps its whole fetch in memory, so what is held for long is a copy. */
struct kafka_record kafka_record_copy(const struct kafka_record *record);
void kafka_record_free(struct kafka_record *copy);

/* The record's headers and one more, for the caller to destroy. */
rd_kafka_headers_t *kafka_record_headers_with(const struct kafka_record *record, const char *name,
                                              const char *value);

/* PARTITION:OFFSET, which names the job of a request at that place. */
void kafka_record_origin(char origin[ORIGIN_SIZE], int32_t partition, int64_t offset);
