/* Topics that every worker reads whole, from their beginning and with no group. */
#pragma once

#include "kafka/link.h"

struct feed_source {
    const char *topic;
    /* NULL only checks the right to read the topic, as a part of catching up. */
    void (*on_record)(void *context, const char *value, size_t length, int64_t timestamp_ms);
    void *context;
    /* May be NULL. The topic was recreated, and its first partition has been read to its end. */
    void (*on_replaced)(void *context);
};

struct feed;

/* Blocks while it looks the topics up. Records come from the loop. A topic that we may not read fails the
 * link. Partitions that are added are read too, and a topic that is recreated is read from its beginning. */
struct feed *feed_new(const struct kafka_link *link, const struct feed_source *sources, size_t count,
                      struct error *error);
void feed_free(struct feed *feed);

/* Whether every partition has been read to its end once. */
bool feed_has_caught_up(const struct feed *feed);

/* False once the brokers have not answered for a few seconds. */
bool feed_is_connected(const struct feed *feed);
