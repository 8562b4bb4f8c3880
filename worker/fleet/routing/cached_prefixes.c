#include "fleet/routing/cached_prefixes.h"

#include <string.h>

#include "base/memory.h"

enum {
    KEYS_PER_BLOCK = 8 /* the largest block spans eight keys at their closest */
};

struct block_keys {
    uint64_t keys[KEYS_PER_BLOCK];
    int count;
};

static void announce(const struct cached_prefixes *cached, enum cache_event_kind kind, uint64_t key) {
    struct cache_event event = {.kind = kind, .changes_union = true};
    memcpy(event.hash.bytes, &key, sizeof key);
    cached->on_change(cached->context, &event);
}

static void drop_last_key(struct cached_prefixes *cached, struct block_keys *block_keys) {
    uint64_t key = block_keys->keys[--block_keys->count];
    map_remove(&cached->keys, &key, sizeof key);
    announce(cached, CACHE_BLOCK_REMOVED, key);
}

void cached_prefixes_note_cache(struct cached_prefixes *cached, const struct cache_event *events,
                                size_t count) {
    for (const struct cache_event *event = events; event < events + count; event++) {
        if (!event->changes_union) {
            continue;
        }
        struct block_keys *block_keys = map_remove(&cached->blocks, &event->hash, DIGEST_SHORT_BYTES);
        while (block_keys && block_keys->count > 0) {
            drop_last_key(cached, block_keys);
        }
        free(block_keys);
        if (event->kind == CACHE_BLOCK_STORED) {
            map_put(&cached->blocks, &event->hash, DIGEST_SHORT_BYTES, memory_new(1, sizeof *block_keys));
        }
    }
}

void cached_prefixes_add(struct cached_prefixes *cached, const struct prefix_keys *keys,
                         const struct digest *block_hashes, size_t block_count) {
    for (int i = 0; i < keys->count && block_count > 0; i++) {
        size_t covered = block_count * prefix_keys_tokens(i + 1) / keys->tokens;
        struct block_keys *block_keys =
            map_get(&cached->blocks, &block_hashes[MAX(covered, 1) - 1], DIGEST_SHORT_BYTES);
        if (!block_keys) {
            return;
        }
        uint64_t key = keys->keys[i];
        if (map_get(&cached->keys, &key, sizeof key)) {
            continue;
        }
        if (block_keys->count == KEYS_PER_BLOCK) {
            drop_last_key(cached, block_keys);
        }
        block_keys->keys[block_keys->count++] = key;
        map_put(&cached->keys, &key, sizeof key, block_keys);
        announce(cached, CACHE_BLOCK_STORED, key);
    }
}

void cached_prefixes_free(struct cached_prefixes *cached) {
    map_free(&cached->blocks, free);
    map_free(&cached->keys, NULL);
}
