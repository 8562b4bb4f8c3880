/* Reads the tokens topic for a program that has a reply topic, since a worker that cannot write to a job's
 * reply topic says so there. That topic may be busy, so it is read only while it is asked for. */
#pragma once

#include "kafka/client.h"

struct fallback_consumer;

/* The client and the topic's name outlive it. */
struct fallback_consumer *fallback_consumer_new(rd_kafka_t *client, const char *topic, int64_t since_ms);

/* Takes NULL. */
void fallback_consumer_free(struct fallback_consumer *fallback_consumer);

/* Goes on with another client, so that the last one can be destroyed. */
void fallback_consumer_move(struct fallback_consumer *fallback_consumer, rd_kafka_t *client);

/* From now on, records before that time may be passed over. */
void fallback_consumer_skip_to(struct fallback_consumer *fallback_consumer, int64_t since_ms);

/* The next record since that time, for the caller to destroy, or NULL if none has come yet. It may block for
 * a few seconds, to find its place or partitions that were added. Without the right to read, it warns once
 * and has no records. */
rd_kafka_message_t *fallback_consumer_next(struct fallback_consumer *fallback_consumer);

/* Fetches no more until the next call of fallback_consumer_next, which repeats no record. */
void fallback_consumer_rest(struct fallback_consumer *fallback_consumer);
