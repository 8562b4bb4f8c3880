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

/* The pool is slabs [layers][kv_heads][keys, values][SLAB_POSITIONS / PAGE_POSITIONS] of pages:
 *
 *     keys   [head_size / 2][PAGE_POSITIONS]                pairs of elements
 *     values [head_size / LANES][PAGE_STEPS][LANES]         pairs of positions
 *
 * A slab holds consecutive blocks. So a head's keys are one stream where a sequence has consecutive blocks,
 * and yet low block numbers touch only the start of the pool. An MLA pool has no pages of values.
 *
 * Elements are bf16 or e4m3. Widening e4m3 is quicker if it need not look for NaN, so a position with any
 * element that is not finite says so in one place: the first element of its key is FP8_NAN. */
struct kv_pool {
    struct kv_shape shape;
    int block_shift; /* log2 of the block size */
    int page_kinds;  /* 2, or 1 if there are only keys */
    int head_bytes;  /* of one position's key, or value */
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
static inline size_t values_offset(const struct kv_pool *pool) {
    return (size_t)pool->head_bytes * SLAB_POSITIONS;
}

/* The page of keys that holds a position of the sequence whose table is `blocks`. */
static inline char *keys_at(const struct kv_pool *pool, const int32_t *blocks, int layer, int kv_head,
                            int position) {
    const struct kv_shape *shape = &pool->shape;
    size_t block = blocks[position >> pool->block_shift];
    size_t slot = (block << pool->block_shift) + (position & (shape->block_size - PAGE_POSITIONS));
    size_t head = (slot / SLAB_POSITIONS * shape->layers + layer) * shape->kv_heads + kv_head;
    return pool->slabs +
           (pool->page_kinds * head * SLAB_POSITIONS + slot % SLAB_POSITIONS) * pool->head_bytes;
}
