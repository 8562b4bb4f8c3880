/* How activations, keys and values, and a batch lie in device memory. */
#pragma once

#include "kernels/cuda/matrix.cuh"

constexpr int COLUMN_MULTIPLE = 16; /* of an activation's stride, and of a matrix's outputs */
constexpr int ROW_MULTIPLE = 128;   /* of an activation's rows */

/* The rows past a batch's own, and the columns past `width`, hold anything. */
struct activation {
    activation *next;
    enum extent extent;
    enum precision precision;
    dtype type;
    int width;
    int stride;
    void *data;
};

/* [layers, kv_heads, slots, key then value], or only the key for MLA. Position p is in slot block *
 * block_size + p % block_size. Elements are operands in order, or FP8 in the order of fp8_pool_byte. */
struct kv_pool {
    kv_shape shape;
    size_t slots;
    uint8_t *data;
    struct attention_plan *plan;
};

struct device_row {
    int32_t token;
    int32_t sample; /* unless -1, the token is that row's of the latest samples */
    int32_t position;
    int32_t slot;
    int32_t adapter; /* from 1, or 0 for none */
};

/* One for each cache group, with its own slots and blocks. Always at one address, so that a graph can be
 * replayed for any batch of its bucket. */
struct device_batch {
    int32_t row_count;
    int32_t output_count;
    const device_row *rows;
    const int32_t *output_rows;
    const int32_t *blocks;
    const int32_t *piece_starts; /* as in attention_plan.cuh */
};

/* A batch is padded to one of a few sizes, each of which has its algorithms and its graph. */
struct bucket {
    int index;
    int rows;
};

/* All that a launch may depend on. */
struct step {
    struct gpu *gpu;
    struct gemm_state *gemm_state;
    struct deferred *deferred;
    const device_batch *batch;
    const sample_result *samples;
    bucket buckets[2];                                /* by extent */
    const struct attention_member *attention_members; /* one for each row of the bucket */
    const struct attention_task *attention_tasks;
    bool attention_merges;
    bool attention_is_wide; /* in part */
};

static inline bucket bucket_after(bucket previous) {
    int rows = previous.rows;
    int quarter = rows < 64 ? 16 : (1 << (31 - __builtin_clz(rows))) / 4;
    return {previous.index + 1, rows + (rows < 16 ? MAX(rows, 1) : MIN(quarter, ROW_MULTIPLE))};
}

/* Bucket 0 has no rows. */
static inline bucket bucket_for(int rows) {
    bucket found = {};
    while (found.rows < rows) {
        found = bucket_after(found);
    }
    return found;
}

static inline int step_rows(const step *step, const activation *activation) {
    return step->buckets[activation->extent].rows;
}

static inline int padded_width(int width) {
    return roundup(width, COLUMN_MULTIPLE);
}

SHARED_FUNCTION float widen(dtype operand, uint16_t bits) {
    return operand == DTYPE_BF16 ? math_from_bf16(bits) : math_from_f16(bits);
}

SHARED_FUNCTION float element_at(const void *data, dtype type, size_t index) {
    return type == DTYPE_F32 ? ((const float *)data)[index] : widen(type, ((const uint16_t *)data)[index]);
}

constexpr uint32_t NAN_PAIR = 0x7FFF7FFF; /* in both operand types */

/* Of each 16 columns, the first 8 are the even bytes and the last 8 the odd ones. Then a 16-bit matrix load
 * gives each lane the elements that the tensor cores want from it, of keys and of values alike. */
SHARED_FUNCTION int fp8_pool_byte(int column) {
    return (column & ~15) + (column & 7) * 2 + (column >> 3 & 1);
}

/* Of a key or a value. */
static inline int head_bytes(const kv_shape *shape) {
    return shape->head_size * (shape->fp8 ? sizeof(uint8_t) : sizeof(uint16_t));
}

static inline int slot_bytes(const kv_shape *shape) {
    return (shape->mla_rank > 0 ? 1 : 2) * head_bytes(shape);
}

static inline uint8_t *pool_layer(const kv_pool *pool, int layer) {
    size_t in_block = layer % pool->shape.layers;
    return pool->data + in_block * pool->shape.kv_heads * pool->slots * slot_bytes(&pool->shape);
}

static inline const device_batch *layer_batch(const step *step, const kv_pool *pool, int layer) {
    return step->batch + layer / pool->shape.layers;
}
