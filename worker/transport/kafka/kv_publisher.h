/* Publishes a worker's KV events to Kafka, in batches. Its first and last records say that all blocks are
 * cleared. */
#pragma once

#include "kafka/link.h"
#include "records/kv_events.h"

struct kv_publisher;

struct kv_publisher *kv_publisher_new(const struct kafka_link *link, const struct kv_event_source *source);
void kv_publisher_add(struct kv_publisher *publisher, const struct cache_event *events, size_t count);

/* Sends the last record, and frees the publisher. */
void kv_publisher_close(struct kv_publisher *publisher);
