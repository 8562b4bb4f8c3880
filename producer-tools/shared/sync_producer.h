/* Writes records to the namespace's topics, one at a time. */
#pragma once

#include <jansson.h>

#include "kafka/topics.h"
#include "producer-tools/shared/stream_record.h"

struct publisher;

struct publisher *publisher_new(const struct kafka_settings *settings, struct error *error);

/* Takes NULL. */
void publisher_free(struct publisher *publisher);

/* For metadata and administration, until the next write. */
rd_kafka_t *publisher_client(const struct publisher *publisher);

/* Where and when the broker has stored a record. */
struct receipt {
    int32_t partition;
    int64_t offset;
    int64_t timestamp_ms; /* in the topic */
    int64_t arrived_ms;   /* as struct watched_job has it */
};

/* Blocks until the topic exists and the broker has the record. */
bool publisher_write(struct publisher *publisher, struct receipt *receipt, enum topic_kind kind,
                     const char *key, const json_t *value, struct error *error);

/* Asks the workers to cancel the jobs named `id`, or with `origin` just that one. */
bool publisher_cancel(struct publisher *publisher, const char *id, const char *origin, struct error *error);
