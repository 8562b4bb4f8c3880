#include "cache/cache_groups.h"

#include <assert.h>

#include "base/memory.h"

enum {
    PADDING_DIVISOR = 6 /* the last group may have room for this fraction of the layers more than it has */
};

/* Group 0 takes every full layer, and enough sliding ones to keep the groups few and the padding small. */
static int choose_layers_per_block(int layer_count, int full_count) {
    assert(layer_count > 0);
    int layers = MAX(full_count, howmany(layer_count, MAX_CACHE_GROUPS));
    while (roundup(layer_count, layers) - layer_count > layer_count / PADDING_DIVISOR) {
        layers++;
    }
    return layers;
}

struct cache_groups cache_groups_deal(int *kv_layers, const int *windows, int layer_count, int block_size,
                                      int step_rows) {
    int full_count = 0;
    for (int layer = 0; layer < layer_count; layer++) {
        full_count += windows[layer] == 0;
    }
    struct cache_groups groups = {.layers_per_block = choose_layers_per_block(layer_count, full_count)};
    groups.count = howmany(layer_count, groups.layers_per_block);
    int next_full = 0;
    int next_sliding = full_count;
    for (int layer = 0; layer < layer_count; layer++) {
        /* One group keeps the layers' order, since nothing in a prefill pool's digest would tell another. */
        kv_layers[layer] = windows[layer] == 0 || groups.count == 1 ? next_full++ : next_sliding++;
        int group = kv_layers[layer] / groups.layers_per_block;
        if (group > 0) {
            int blocks = MAX(groups.window_blocks[group], howmany(windows[layer] - 1, block_size));
            groups.window_blocks[group] = blocks;
            groups.most_blocks[group] = blocks + 1 + howmany(step_rows, block_size);
        }
    }
    return groups;
}

int cache_groups_longest(const struct cache_groups *groups, int block_count) {
    int fits = 0;
    for (int too_long = block_count + 1; fits + 1 < too_long;) {
        int length = (fits + too_long) / 2;
        int needed = length;
        for (int group = 1; group < groups->count; group++) {
            needed += MIN(length, groups->most_blocks[group]);
        }
        if (needed <= block_count) {
            fits = length;
        } else {
            too_long = length;
        }
    }
    return fits;
}
