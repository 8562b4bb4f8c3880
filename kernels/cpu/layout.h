/* How the CPU back end lays out weights, activations and the KV pool.
 *
 * Every product here multiplies rows of operands by vectors of pairs: 16 columns side by side, each with two
 * neighbours along the dimension that is summed. So each output is one chain of sums in one lane, the same
 * for one row as for a thousand. */
#pragma once

#include "base/memory.h"
#include "kernels/cpu/path.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_WIDTH = PANEL_VECTORS * LANES,
    PAGE_POSITIONS = LANES,
    MAX_HEAD_SIZE = 256
};

/* A matrix is panels [panel_count][inputs / 2][PANEL_WIDTH], with zeros past its last output. A gated
 * matrix's panel has 16 outputs of the gate, then the same 16 of the up matrix. */
struct weight {
    int outputs;
    int inputs;
    int panel_count;
    bf16_pair *panels;
    float *values; /* a vector's, with zeros up to a multiple of PANEL_WIDTH */
};

/* Rows are padded to a multiple of PANEL_WIDTH. Any operation may write to the padding. */
struct activation {
    enum extent extent;
    enum precision precision;
    int width;
    size_t element_bytes;
    size_t stride; /* in elements */
    char *data;
};

/* A block is pages [layers][kv_heads][block_size / PAGE_POSITIONS], and a page is
 *
 *     keys   [head_size / 2][PAGE_POSITIONS]    pairs of elements
 *     values [PAGE_POSITIONS / 2][head_size]    pairs of positions
 */
struct kv_pool {
    struct kv_shape shape;
    int block_shift;     /* log2 of the block size */
    size_t block_stride; /* in pairs */
    bf16_pair *blocks;
};

static inline int divide_up(int count, int size) {
    return (count + size - 1) / size;
}

static inline size_t panel_pairs(const struct weight *matrix) {
    return (size_t)matrix->inputs / 2 * PANEL_WIDTH;
}

static inline void *activation_row(const struct activation *activation, int row) {
    return activation->data + row * activation->stride * activation->element_bytes;
}

/* How far a page's values are from its keys. */
static inline size_t page_key_pairs(const struct kv_pool *pool) {
    return (size_t)pool->shape.head_size / 2 * PAGE_POSITIONS;
}

/* The page that holds a position of the sequence whose table is `blocks`. */
static inline bf16_pair *page_at(const struct kv_pool *pool, const int32_t *blocks, int layer, int kv_head,
                                 int position) {
    const struct kv_shape *shape = &pool->shape;
    size_t head = (size_t)layer * shape->kv_heads + kv_head;
    size_t page = ((head << pool->block_shift) + (position & (shape->block_size - 1))) / PAGE_POSITIONS;
    return pool->blocks + blocks[position >> pool->block_shift] * pool->block_stride +
           page * 2 * page_key_pairs(pool);
}
