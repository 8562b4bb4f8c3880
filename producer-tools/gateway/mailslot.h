/* Where a gateway's replies come: one partition of the topic that all gateways share, so that a start leaves
 * nothing behind. A gateway marks its partition with an empty record now and then, and a new one takes a
 * partition without a recent mark. Two that end up with the same one tell their records apart by key. */
#pragma once

#include "kafka/link.h"

struct mailslot;

typedef void mailslot_handler(void *context, const rd_kafka_message_t *message);

/* Blocks until the topic exists. Every record that is written after this goes to `on_record`. */
struct mailslot *mailslot_new(const struct kafka_link *link, mailslot_handler *on_record, void *context,
                              struct error *error);

const char *mailslot_topic(const struct mailslot *mailslot);
int32_t mailslot_partition(const struct mailslot *mailslot);

/* Whether one of its own marks has come back lately. */
bool mailslot_is_working(const struct mailslot *mailslot);

/* True from when its partition is deleted until it reads another. */
bool mailslot_is_absent(const struct mailslot *mailslot);

/* Whether all that was written before a monotonic time has been read. If not, it hastens that knowledge. */
bool mailslot_has_read_until(struct mailslot *mailslot, int64_t when_ms);

/* Before the link's producer. Takes NULL. */
void mailslot_free(struct mailslot *mailslot);
