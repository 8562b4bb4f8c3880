/* The prefix keys that this worker has in its KV cache. Routers hash a request's text and the cache hashes
 * tokens, so each key is attached to the block at about the same depth of the prompt, and is dropped when
 * that block is evicted. */
#pragma once

#include "base/map.h"
#include "cache/cache_event.h"
#include "protocol/prefix_keys.h"

/* Zero it, then set the callback. That gets each key as a cache event whose hash begins with the key. */
struct cached_prefixes {
    struct map blocks; /* every cached block, to the keys attached to it */
    struct map keys;
    void (*on_change)(void *context, const struct cache_event *event);
    void *context;
};

void cached_prefixes_note_cache(struct cached_prefixes *cached, const struct cache_event *events,
                                size_t count);

/* Call it when a prompt has been prefilled. */
void cached_prefixes_add(struct cached_prefixes *cached, const struct prefix_keys *keys,
                         const struct digest *block_hashes, size_t block_count);

void cached_prefixes_free(struct cached_prefixes *cached);
