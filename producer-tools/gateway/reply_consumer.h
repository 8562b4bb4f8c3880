/* Where a gateway's replies come: one partition of the topic that all gateways share, so that a start leaves
 * nothing behind. A gateway marks its partition with an empty record now and then, and a new one takes a
 * partition without a recent mark. Two that end up with the same one tell their records apart by key. */
#pragma once

#include "kafka/link.h"

struct reply_consumer;

typedef void reply_consumer_handler(void *context, const rd_kafka_message_t *message);

/* Blocks until the topic exists. Every record that is written after this goes to `on_record`. */
struct reply_consumer *reply_consumer_new(const struct kafka_link *link, reply_consumer_handler *on_record,
                                          void *context, struct error *error);

const char *reply_consumer_topic(const struct reply_consumer *reply_consumer);
int32_t reply_consumer_partition(const struct reply_consumer *reply_consumer);

/* Whether one of its own marks has come back lately. */
bool reply_consumer_is_working(const struct reply_consumer *reply_consumer);

/* True from when its partition is deleted until it reads another. */
bool reply_consumer_is_absent(const struct reply_consumer *reply_consumer);

/* Whether all that was written before a monotonic time has been read. If not, it hastens that knowledge. */
bool reply_consumer_has_read_until(struct reply_consumer *reply_consumer, int64_t when_ms);

/* Before the link's producer. Takes NULL. */
void reply_consumer_free(struct reply_consumer *reply_consumer);
