/* The cached set as a reader of cache events sees it. A zeroed mirror is empty. */
#pragma once

#include "base/map.h"
#include "cache/event.h"

struct cache_mirror {
    struct map blocks; /* by hash */
    int event_count;
};

/* A cache_listener. Fails the test if a block is stored twice or before its parent, or is removed when it is
 * absent or before its children. */
void cache_mirror_apply(void *context, const struct cache_event *event);

/* How many events came before the one that stored the block; -1 if it is not cached. */
int cache_mirror_stored_at(const struct cache_mirror *mirror, const struct digest *hash);

void cache_mirror_free(struct cache_mirror *mirror);
