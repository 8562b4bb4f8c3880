/* Reads the tokens topic for a program that has a reply topic, since a worker that cannot write to a job's
 * reply topic says so there. That topic may be busy, so it is read only while it is asked for. */
#pragma once

#include "transport/kafka/client.h"

struct lookout;

/* The client and the topic's name outlive it. */
struct lookout *lookout_new(rd_kafka_t *client, const char *topic, int64_t since_ms);

/* Takes NULL. */
void lookout_free(struct lookout *lookout);

/* Blocks for up to a few seconds. False if Kafka does not say where that time is. */
bool lookout_find_start(struct lookout *lookout);

/* The next record since that time, for the caller to destroy, or NULL if none has come yet. It first finds
 * the start, unless that has been done. Without the right to read, it warns once and has no records. */
rd_kafka_message_t *lookout_next(struct lookout *lookout);

/* Fetches no more until the next call of lookout_next, which goes on from the same place. */
void lookout_rest(struct lookout *lookout);
