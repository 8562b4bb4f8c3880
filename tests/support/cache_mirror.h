/* The cached set as a reader of cache events sees it. A zeroed mirror is empty. */
#pragma once

#include "base/map.h"
#include "cache/cache_event.h"

struct cache_mirror {
    struct map blocks; /* by hash: those in any tier */
    int tier_counts[CACHE_TIER_COUNT];
    int event_count;
};

/* A cache_listener. Fails the test if a tier stores a block twice or removes one that it lacks, if the worker
 * gains a block before its parent or loses it before its children, or if `changes_union` is wrong. */
void cache_mirror_apply(void *context, const struct cache_event *event);

/* How many events came before the one that stored the block in the tier; -1 if it is not there. */
int cache_mirror_stored_at(const struct cache_mirror *mirror, enum cache_tier tier,
                           const struct digest *hash);

void cache_mirror_free(struct cache_mirror *mirror);
