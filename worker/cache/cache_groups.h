/* Cache groups. A sequence has a block table for each group, and all tables take blocks of one size from one
 * pool. A block holds the keys and values of its group's layers. For the 34 layers of Gemma 3 4B:
 *
 *     group 0         the 5 full layers     | x | x | x | x | x | x | x | x |     keeps every block
 *     groups 1 to 6   the 29 sliding ones   |   |   |   |   |   | x | x | x |     keep their window
 *
 * Every model has group 0, whose blocks are the ones that KV events name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_CACHE_GROUPS = 32
};

struct cache_groups {
    int count;
    /* After group 0: how many blocks before its own a row may read, and the most that a sequence holds. */
    int window_blocks[MAX_CACHE_GROUPS];
    int most_blocks[MAX_CACHE_GROUPS];
    int state_blocks; /* in a sequence's recurrent state; 0 in a model without any */
};

struct cached_layer {
    size_t bytes; /* in a block */
    int window;   /* 0 if it keeps every position */
    int group;
};

/* Sets each layer's group. A step has up to `step_rows`. */
struct cache_groups cache_groups_deal(struct cached_layer *layers, int layer_count, int block_size,
                                      int step_rows);

/* Whether a hit needs nothing but blocks of group 0, and so may end at any. */
static inline bool cache_groups_are_plain(const struct cache_groups *groups) {
    return groups->count == 1 && groups->state_blocks == 0;
}

/* The first block of a group that rows in block `block`, or later ones, read. */
static inline int cache_groups_first_read(const struct cache_groups *groups, int group, int block) {
    return group > 0 && block > groups->window_blocks[group] ? block - groups->window_blocks[group] : 0;
}

/* A prefix of `end` blocks, as it is gathered and sent: those, and then the blocks of its snapshot. */
static inline int cache_groups_prefix_parts(const struct cache_groups *groups, int end) {
    return end > 0 ? end + groups->state_blocks : 0;
}

/* The length, in blocks, of the longest sequence that a pool of `block_count` can run. */
int cache_groups_longest(const struct cache_groups *groups, int block_count);
