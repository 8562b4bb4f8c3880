/* Cache groups. A sequence has a block table for each group, and all tables take blocks of one size from one
 * pool. A block holds the keys and values of `layers_per_block` layers. For the 34 layers of Gemma 3 4B:
 *
 *     group 0         the 5 full layers     | x | x | x | x | x | x | x | x |     keeps every block
 *     groups 1 to 6   the 29 sliding ones   |   |   |   |   |   | x | x | x |     keep their window
 *
 * Every model has group 0, whose blocks are the ones that KV events name. */
#pragma once

enum {
    MAX_CACHE_GROUPS = 8
};

struct cache_groups {
    int count;
    int layers_per_block;
    /* After group 0: how many blocks before its own a row may read, and the most that a sequence holds. */
    int window_blocks[MAX_CACHE_GROUPS];
    int most_blocks[MAX_CACHE_GROUPS];
};

/* Deals layers to groups, by their `windows`: 0 for full attention. A step has up to `step_rows`. Fills
 * `kv_layers` [layer_count] with the number that the back end knows each layer by. */
struct cache_groups cache_groups_deal(int *kv_layers, const int *windows, int layer_count, int block_size,
                                      int step_rows);

/* The first block of a group that rows in block `block`, or later ones, read. */
static inline int cache_groups_first_read(const struct cache_groups *groups, int group, int block) {
    return group > 0 && block > groups->window_blocks[group] ? block - groups->window_blocks[group] : 0;
}

/* The length, in blocks, of the longest sequence that a pool of `block_count` can run. */
int cache_groups_longest(const struct cache_groups *groups, int block_count);
