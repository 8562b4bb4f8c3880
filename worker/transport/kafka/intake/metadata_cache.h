/* A cache of each topic's partition count. Lookups run on a background thread. */
#pragma once

#include "kafka/link.h"

enum {
    METADATA_CACHE_PENDING = -1
};

struct metadata_cache;

/* `on_answer` runs after each lookup. */
struct metadata_cache *metadata_cache_new(const struct kafka_link *link, void (*on_answer)(void *context),
                                          void *context);
void metadata_cache_free(struct metadata_cache *cache);

/* The number of partitions, TOPIC_MISSING, or METADATA_CACHE_PENDING: ask again after `on_answer`.
 * An answer below `wanted` is given only if its lookup began after the monotonic time `since_us`, so that a
 * topic made just before its job was published is found. */
int metadata_cache_partition_count(struct metadata_cache *cache, const char *topic, int wanted,
                                   int64_t since_us);
