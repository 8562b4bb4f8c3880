/* How the CPU back end lays out activations and the KV pool.
 *
 * Every matmul here multiplies rows of operands by vectors of pairs: 16 columns side by side, each with two
 * neighbours along the dimension that is summed. So each output is one chain of sums in one lane, the same
 * for one row as for a thousand. */
#pragma once

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/threads.h"

enum {
    PAGE_POSITIONS = LANES,
    PAGE_STEPS = PAGE_POSITIONS / 2,
    SLAB_POSITIONS = 256,
    MAX_KEY_SIZE = 576 /* MLA's; other heads are smaller */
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

/* A query's attention over some positions: sums / the total of `exp_sum`, both divided by 2^max_score. */
struct partial {
    float exp_sum[LANES];
    float max_score;
    _Alignas(LINE_BYTES) float sums[MAX_KEY_SIZE];
};

/* The pool is slabs, in which a layer is [kv_heads][keys, values][the slab's positions / PAGE_POSITIONS] of
 * pages:
 *
 *     keys   [head_size / 2][PAGE_POSITIONS]                pairs of elements
 *     values [head_size / LANES][PAGE_STEPS][LANES]         pairs of positions
 *
 * In a uniform pool, a slab holds SLAB_POSITIONS of consecutive blocks. So a head's keys are one stream where
 * a sequence has consecutive blocks, and yet low block numbers touch only the start of the pool. In any
 * other, a slab is one block. An MLA layer has no pages of values.
 *
 * Elements are bf16 or e4m3. Widening e4m3 is quicker if it need not look for NaN, so a position with any
 * element that is not finite says so in one place: the first element of its key is FP8_NAN. */
struct pool_layer {
    struct kv_shape shape;
    int block_shift; /* log2 of the block size */
    int slab_shift;  /* log2 of a slab's positions */
    int page_kinds;  /* 2, or 1 if there are only keys */
    int head_bytes;  /* of one position's key, or value */
    char *first;     /* in the first slab */
    size_t slab_bytes;
};

struct kv_pool {
    struct kv_layout layout;
    struct pool_layer *layers; /* [layout.layer_count] */
    int slab_blocks;
    size_t part_bytes; /* a block is runs of this size, one for each `slab_blocks` of them */
    char *slabs;
    char *end;
    char *_Atomic touched_end; /* for the steps so far */
    char *prefaulted_end;      /* for later ones, by the idle task */
    struct idle_task idle_task;
    struct partial *partials; /* room for every split of every head, in a step with under step_wanted_items */
};

static inline int divide_up(int count, int size) {
    return (count + size - 1) / size;
}

static inline void *activation_row(const struct activation *activation, int row) {
    return activation->data + row * activation->stride * activation->element_bytes;
}

static inline int pair_bytes(bool fp8) {
    return fp8 ? 2 * sizeof(uint8_t) : sizeof(bf16_pair);
}

/* How many bytes a page of values is past its page of keys. */
static inline size_t values_offset(const struct pool_layer *layer) {
    return (size_t)layer->head_bytes << layer->slab_shift;
}

/* The page of keys that holds a position of the sequence whose table is `blocks`. */
static inline char *keys_at(const struct pool_layer *layer, const int32_t *blocks, int kv_head,
                            int position) {
    size_t block = blocks[position >> layer->block_shift];
    size_t slot = (block << layer->block_shift) + (position & (layer->shape.block_size - PAGE_POSITIONS));
    size_t slab = slot >> layer->slab_shift;
    size_t in_slab = slot - (slab << layer->slab_shift);
    return layer->first + slab * layer->slab_bytes +
           (size_t)layer->page_kinds * kv_head * values_offset(layer) + in_slab * layer->head_bytes;
}

/* The kv_layer_bytes that a block has for a layer without query heads. */
static inline char *pool_layer_block(const struct pool_layer *layer, int32_t block) {
    return layer->first + block * layer->slab_bytes;
}

static inline float *state_slice(const struct kv_pool *pool, const int32_t *blocks, int state, int slice) {
    const struct state_layer *layer = &pool->layout.states[state];
    int index = layer->first_slice + slice;
    size_t block = blocks[layer->first_block + index / layer->per_block];
    return (float *)(pool->slabs + block * pool->layout.block_bytes) +
           (size_t)(index % layer->per_block) * layer->shape.slice_size;
}

/* A slice of the state that a span starts from. NULL stands for zeros. */
static inline const float *state_in(const struct kv_pool *pool, const struct batch *batch,
                                    const struct span *span, int state, int slice) {
    return span->state_in == NO_STATE ? NULL
                                      : state_slice(pool, batch->state_blocks + span->state_in, state, slice);
}

static inline float *state_out(const struct kv_pool *pool, const struct batch *batch, const struct span *span,
                               int state, int slice) {
    return state_slice(pool, batch->state_blocks + span->state_out, state, slice);
}
