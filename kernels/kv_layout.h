/* What the blocks of the KV pool hold. All have one size in bytes. A block belongs either to a cache group,
 * and has `block_size` positions of each of that group's layers, or to a recurrent state:
 *
 *     a block of group 0    | layer 3: keys, values | layer 3: indexer keys | layer 7: ...    |
 *     a block of group 1    | layer 0: keys, values | layer 1: keys, values | layer 2: ...  | |
 *     a state's blocks      | slice | slice | slice | |      | slice | slice | slice | |      ...
 *
 * Plain data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_KV_LAYERS = 1536,
    MAX_STATE_LAYERS = 1024,
    KV_ALIGNMENT = 256, /* in bytes: of a block's size, and of a layer's place in it */
};

/* One cached layer. Query heads are a multiple of KV heads (GQA). Head sizes are multiples of 16: for
 * `attend` up to 256, or 576 with only keys. The block size is the pool's: a power of two from 16 to 256. */
struct kv_shape {
    int query_heads; /* 0 if `attend` never reads the layer: its operations then order its bytes as they like
                      */
    int kv_heads;
    int head_size;
    int block_size;
    /* Unless 0, the pool holds only the keys of one KV head, and a value is the first `mla_rank` elements of
     * its key: a multiple of 16, perhaps all. */
    int mla_rank;
    /* Keys and values are rounded once more, to e4m3 with no scale, saturating at FP8_LARGEST. */
    bool fp8;
    /* Unless 0, a power of two: there is one entry for each run of this many positions, in the block of the
     * run's last position. Not for `attend`. */
    int stride;
};

struct kv_layer {
    struct kv_shape shape;
    int group;     /* whose table of blocks it uses */
    size_t offset; /* in a block, in bytes */
};

/* A sequence's recurrent state in one layer: f32 [slices, slice_size]. Only a slice is contiguous. Its size
 * is a multiple of 16. Powers of two up to 4,096 leave the least padding. */
struct state_shape {
    int slices;
    int slice_size;
};

/* Slice s is the (first_slice + s) % per_block-th of the state's block first_block + (first_slice + s) /
 * per_block. */
struct state_layer {
    struct state_shape shape;
    int first_block;
    int first_slice;
    int per_block;
};

/* An operation's `layer` is an index of `layers`, and its `state` one of `states`. */
struct kv_layout {
    int block_size;
    size_t block_bytes;
    int group_count;  /* group 0 may have no layer */
    int state_blocks; /* in one sequence's whole state; 0 without any */
    int layer_count;
    int state_count;
    struct kv_layer layers[MAX_KV_LAYERS];
    struct state_layer states[MAX_STATE_LAYERS];
};

static inline int kv_value_size(const struct kv_shape *shape) {
    return shape->mla_rank > 0 ? shape->mla_rank : shape->head_size;
}

/* Of one key, or one value. */
static inline int kv_head_bytes(const struct kv_shape *shape) {
    return shape->head_size * (int)(shape->fp8 ? sizeof(uint8_t) : sizeof(uint16_t));
}

/* Of one KV head's key and value. */
static inline int kv_entry_bytes(const struct kv_shape *shape) {
    return (shape->mla_rank > 0 ? 1 : 2) * kv_head_bytes(shape);
}

/* How many entries a block has room for. */
static inline int kv_block_entries(const struct kv_shape *shape) {
    return shape->stride > 0 ? (shape->block_size + shape->stride - 1) / shape->stride : shape->block_size;
}

/* What the layer takes of a block. */
static inline size_t kv_layer_bytes(const struct kv_shape *shape) {
    size_t bytes = (size_t)kv_entry_bytes(shape) * shape->kv_heads * kv_block_entries(shape);
    return (bytes + KV_ALIGNMENT - 1) / KV_ALIGNMENT * KV_ALIGNMENT;
}

/* A pool is laid out from a zeroed layout: the layers first, and then the states. */

/* Returns the layer's number. */
int kv_layout_add_layer(struct kv_layout *layout, const struct kv_shape *shape, int group);
/* All at once, since a block must have room for the largest slice. */
void kv_layout_add_states(struct kv_layout *layout, const struct state_shape *shapes, int count);

bool kv_shapes_equal(const struct kv_shape *left, const struct kv_shape *right);

/* Whether all layers have one shape, for `attend`, and there is no state. A back end may then put a head of
 * neighbouring blocks side by side. Otherwise each block is one run of memory. */
bool kv_layout_is_uniform(const struct kv_layout *layout);
