/* A change to the set of prefix blocks that one of a worker's tiers has cached. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/digest.h"

enum cache_event_kind {
    CACHE_BLOCK_STORED,
    CACHE_BLOCK_REMOVED,
};

enum cache_tier {
    CACHE_TIER_DEVICE, /* the KV pool */
    CACHE_TIER_HOST,   /* --swap-space */
    CACHE_TIER_COUNT
};

struct cache_event {
    enum cache_event_kind kind;
    enum cache_tier tier;
    bool changes_union; /* the other tier lacks the block, so the worker as a whole gains or loses it */
    struct digest hash;

    /* For a stored block, whose parent is always in some tier: */
    bool has_parent;
    struct digest parent;
    const int32_t *tokens; /* [block size] borrowed from whoever hands the event over */
    const char *adapter;   /* the name of the one that computed it, or NULL; borrowed from the model */
    struct buffer salt;    /* the cache_salt of a prefix's first block, or empty; borrowed like the tokens */
};
