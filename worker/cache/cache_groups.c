#include "cache/cache_groups.h"

#include <assert.h>

#include "base/memory.h"

enum {
    /* Layers of one size fill few groups well. Large sliding layers beside small full ones need many. */
    MOST_ALIKE_GROUPS = 8,
    PADDING_DIVISOR = 6, /* the groups may have room for this fraction more than the layers take */
    GROWTH_DIVISOR = 256,
};

static size_t common_divisor(size_t left, size_t right) {
    while (right > 0) {
        size_t rest = left % right;
        left = right;
        right = rest;
    }
    return left;
}

/* The next window that any layer has, going down, with full attention first. -1 after the last. */
static int next_window(const struct cached_layer *layers, int count, int window) {
    int next = -1;
    for (int i = 0; i < count; i++) {
        if (layers[i].window > 0 && (window == 0 || layers[i].window < window)) {
            next = MAX(next, layers[i].window);
        }
    }
    return next;
}

/* Puts each layer in the first group that has room, the longest windows first. Returns how many groups that
 * takes, or `most` + 1. */
static int fill_groups(struct cached_layer *layers, int count, size_t block_bytes, int most) {
    size_t used[MAX_CACHE_GROUPS] = {0};
    int groups = 1;
    for (int window = 0; window >= 0; window = next_window(layers, count, window)) {
        for (struct cached_layer *layer = layers; layer < layers + count; layer++) {
            if (layer->window != window) {
                continue;
            }
            layer->group = 0;
            while (used[layer->group] + layer->bytes > block_bytes) {
                if (++layer->group == most) {
                    return most + 1;
                }
            }
            used[layer->group] += layer->bytes;
            groups = MAX(groups, layer->group + 1);
        }
    }
    return groups;
}

/* Group 0 takes every full layer, and enough sliding ones to keep the groups few and the padding small. */
static int choose_groups(struct cached_layer *layers, int count) {
    size_t total = 0;
    size_t full = 0;
    size_t unit = 0;
    for (int i = 0; i < count; i++) {
        total += layers[i].bytes;
        full += layers[i].window == 0 ? layers[i].bytes : 0;
        unit = common_divisor(unit, layers[i].bytes);
    }
    assert(unit > 0);
    int most = total == unit * count ? MOST_ALIKE_GROUPS : MAX_CACHE_GROUPS;
    for (size_t bytes = MAX(full, unit);; bytes += MAX(bytes / GROWTH_DIVISOR / unit, 1) * unit) {
        int groups = fill_groups(layers, count, bytes, most);
        if (groups == 1 || (groups <= most && groups * bytes - total <= total / PADDING_DIVISOR)) {
            return groups;
        }
    }
}

struct cache_groups cache_groups_deal(struct cached_layer *layers, int layer_count, int block_size,
                                      int step_rows) {
    struct cache_groups groups = {.count = layer_count > 0 ? choose_groups(layers, layer_count) : 1};
    for (const struct cached_layer *layer = layers; layer < layers + layer_count; layer++) {
        if (layer->group > 0) {
            int blocks = MAX(groups.window_blocks[layer->group], howmany(layer->window - 1, block_size));
            groups.window_blocks[layer->group] = blocks;
            groups.most_blocks[layer->group] = blocks + 1 + howmany(step_rows, block_size);
        }
    }
    return groups;
}

int cache_groups_longest(const struct cache_groups *groups, int block_count) {
    int fits = 0;
    for (int too_long = block_count + 1; fits + 1 < too_long;) {
        int length = (fits + too_long) / 2;
        int needed = length + groups->state_blocks;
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
