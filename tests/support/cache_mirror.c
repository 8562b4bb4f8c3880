#include "tests/support/cache_mirror.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"

struct mirrored_block {
    struct mirrored_block *parent;
    int children;
    int stored_at[CACHE_TIER_COUNT]; /* -1 where it is not */
};

static void gain(struct cache_mirror *mirror, const struct cache_event *event) {
    assert_null(map_get(&mirror->blocks, &event->hash, sizeof event->hash));
    struct mirrored_block *block = memory_new(1, sizeof *block);
    *block = (struct mirrored_block){.stored_at = {-1, -1}};
    if (event->has_parent) {
        block->parent = map_get(&mirror->blocks, &event->parent, sizeof event->parent);
        assert_non_null(block->parent);
        block->parent->children++;
    }
    map_put(&mirror->blocks, &event->hash, sizeof event->hash, block);
}

static void lose(struct cache_mirror *mirror, const struct digest *hash) {
    struct mirrored_block *block = map_remove(&mirror->blocks, hash, sizeof *hash);
    assert_int_equal(block->children, 0);
    if (block->parent) {
        block->parent->children--;
    }
    free(block);
}

void cache_mirror_apply(void *context, const struct cache_event *event) {
    struct cache_mirror *mirror = context;
    bool stored = event->kind == CACHE_BLOCK_STORED;
    if (stored && event->changes_union) {
        gain(mirror, event);
    }
    struct mirrored_block *block = map_get(&mirror->blocks, &event->hash, sizeof event->hash);
    assert_non_null(block);
    assert_int_equal(block->stored_at[event->tier] < 0, stored);
    assert_int_equal(block->stored_at[!event->tier] < 0, event->changes_union);
    assert_int_equal(event->tokens != NULL, stored);
    block->stored_at[event->tier] = stored ? mirror->event_count : -1;
    mirror->tier_counts[event->tier] += stored ? 1 : -1;
    if (!stored && event->changes_union) {
        lose(mirror, &event->hash);
    }
    mirror->event_count++;
}

int cache_mirror_stored_at(const struct cache_mirror *mirror, enum cache_tier tier,
                           const struct digest *hash) {
    const struct mirrored_block *block = map_get(&mirror->blocks, hash, sizeof *hash);
    return block ? block->stored_at[tier] : -1;
}

void cache_mirror_free(struct cache_mirror *mirror) {
    map_free(&mirror->blocks, free);
}
