/* Follows partitions, with no group. Each has a bounded queue of its own, which stops filling when it is
 * full: taking no records is all the back-pressure that is needed. Every call is on the loop's thread. */
#pragma once

#include "kafka/kafka_message.h"
#include "kafka/link.h"

struct fetcher;
struct fetch;

/* `properties` is KEY, VALUE, ..., NULL: how much each queue holds. `on_messages` runs when a queue stops
 * being empty, and once a second besides. */
struct fetcher *fetcher_new(const struct kafka_link *link, const char *const *properties,
                            void (*on_messages)(void *context), void *context, struct error *error);

/* After every fetch has been stopped, and every message freed. */
void fetcher_free(struct fetcher *fetcher);

/* For lookups, until it is replaced. */
rd_kafka_t *fetcher_client(const struct fetcher *fetcher);

/* A stale client is replaced at once, and every fetch goes on from its position. After the first of these
 * calls, that waits for the second. */
void fetcher_defer_renewal(struct fetcher *fetcher);
void fetcher_renew(struct fetcher *fetcher);

/* For a reader that takes every message as it comes, before its first fetch. All fetches then have one queue,
 * so memory does not grow with their number, and fetcher_take replaces fetch_take. */
void fetcher_share_queue(struct fetcher *fetcher);
struct kafka_message *fetcher_take(struct fetcher *fetcher, const char **topic);

/* From `offset`. Whenever the log does not have the next offset, it goes on from the log's start. */
struct fetch *fetch_start(struct fetcher *fetcher, const char *topic, int32_t partition, int64_t offset);
void fetch_stop(struct fetch *fetch);

/* Drops what is queued, and goes on from `offset`. */
void fetch_seek(struct fetch *fetch, int64_t offset);

/* The next message, or NULL. The end of the log comes once each time that it is reached. */
struct kafka_message *fetch_take(struct fetch *fetch);
void fetched_message_free(struct kafka_message *message);

size_t fetch_queued(const struct fetch *fetch);

/* The log's first offset and its end, as of the last fetch; negative before there was one. */
void fetch_bounds(const struct fetch *fetch, int64_t *start, int64_t *end);
