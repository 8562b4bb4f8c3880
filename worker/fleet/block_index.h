/* Keeps a set in Redis equal to the prefix blocks that this worker has cached. It has one batch in flight at
 * a time, so a slow Redis costs freshness, not memory. Every call is on the loop's thread. */
#pragma once

#include "cache/cache_event.h"
#include "redis/redis.h"

struct block_index;

/* Free `redis` first: until then it may answer. */
struct block_index *block_index_new(struct event_base *loop, struct redis *redis, const char *key);
void block_index_free(struct block_index *index);

void block_index_note(struct block_index *index, const struct cache_event *events, size_t count);

/* Renews the set's lifetime, and rebuilds it if it is not whole. Call it with each heartbeat. */
void block_index_renew(struct block_index *index);

/* The set may have missed changes, or gone back in time. */
void block_index_distrust(struct block_index *index);

/* Deletes the set, and writes no more. */
void block_index_withdraw(struct block_index *index);
