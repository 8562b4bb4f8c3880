/* A change to the set of prefix blocks that a worker has cached. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/digest.h"

enum cache_event_kind {
    CACHE_BLOCK_STORED,
    CACHE_BLOCK_REMOVED,
};

struct cache_event {
    enum cache_event_kind kind;
    struct digest hash;

    /* For a stored block, which always follows its parent: */
    bool has_parent;
    struct digest parent;
    const int32_t *tokens; /* [block size] borrowed from whoever hands the event over */
};
