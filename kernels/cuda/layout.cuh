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

constexpr int MAX_ATTENTION_PLANS = 4;

/* A uniform pool is [layers, kv_heads, slots, entry], and any other [blocks, layers, kv_heads, block_size,
 * entry]. An entry is a key and then a value, or only the key for MLA. Position p is in slot block *
 * block_size + p % block_size. Elements are operands in order, or FP8 in the order of fp8_pool_byte. */
struct kv_pool {
    kv_layout layout;
    bool is_uniform;
    size_t slots;
    uint8_t *data;
    int plan_count; /* one for each shape that has query heads */
    struct attention_plan *plans[MAX_ATTENTION_PLANS];
    scratch sparse_scratch; /* as in sparse.cuh */
};

/* One layer of the pool, for a kernel. Sizes are in bytes. */
struct pool_layer {
    uint8_t *data;
    size_t head_stride;
    size_t block_stride;
    int entry_bytes;
    int block_shift;

    /* The kv_layer_bytes that a block has for a layer without query heads. */
    DEVICE_FUNCTION uint8_t *block(int block) const {
        return data + (unsigned)block * block_stride;
    }

    DEVICE_FUNCTION uint8_t *entry(unsigned kv_head, int in_block, int index) const {
        return block(in_block) + kv_head * head_stride + (unsigned)(index * entry_bytes);
    }

    DEVICE_FUNCTION uint8_t *at(int kv_head, int slot) const {
        return entry(kv_head, slot >> block_shift, slot & ((1 << block_shift) - 1));
    }
};

struct device_row {
    int32_t token;
    int32_t sample; /* unless -1, the token is that row's of the latest samples */
    int32_t position;
    int32_t slot;
    int32_t adapter; /* from 1, or 0 for none */
    int32_t span;
};

/* One for each cache group, with its own slots and blocks. Always at one address, so that a graph can be
 * replayed for any batch of its bucket. */
struct device_batch {
    int32_t row_count;
    int32_t output_count;
    const device_row *rows;
    const int32_t *output_rows;
    const int32_t *blocks;
    const int32_t *piece_starts[MAX_ATTENTION_PLANS]; /* as in attention_plan.cuh */
    int32_t span_count;
    const span *spans;
    const int32_t *state_blocks;
};

/* One layer's recurrent state, for a kernel. A span is given by its index. */
struct pool_state {
    uint8_t *data;
    size_t block_bytes;
    const device_batch *batch;
    state_layer layer;

    DEVICE_FUNCTION float *at(int first_block, int slice) const {
        int index = layer.first_slice + slice;
        size_t block = batch->state_blocks[first_block + layer.first_block + index / layer.per_block];
        return (float *)(data + block * block_bytes) +
               (size_t)(index % layer.per_block) * layer.shape.slice_size;
    }

    /* NULL stands for zeros. */
    DEVICE_FUNCTION const float *in(int span, int slice) const {
        int first_block = batch->spans[span].state_in;
        return first_block == NO_STATE ? NULL : at(first_block, slice);
    }

    DEVICE_FUNCTION float *out(int span, int slice) const {
        return at(batch->spans[span].state_out, slice);
    }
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
    bucket buckets[2]; /* by extent */
    int most_spans;
    /* For each plan. A member for each row of the bucket. */
    const struct attention_member *attention_members[MAX_ATTENTION_PLANS];
    const struct attention_task *attention_tasks[MAX_ATTENTION_PLANS];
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

/* No batch of the bucket has more. */
static inline int step_spans(const step *step) {
    return MIN(step->buckets[EXTENT_ROWS].rows, step->most_spans);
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

static inline pool_layer pool_layer_of(const kv_pool *pool, int index) {
    const kv_layer *layer = &pool->layout.layers[index];
    int entry_bytes = kv_entry_bytes(&layer->shape);
    size_t piece = (size_t)kv_block_entries(&layer->shape) * entry_bytes;
    size_t side_by_side = pool->is_uniform ? pool->slots / layer->shape.block_size : 1;
    return {.data = pool->data + layer->offset * side_by_side,
            .head_stride = piece * side_by_side,
            .block_stride = pool->is_uniform ? piece : pool->layout.block_bytes,
            .entry_bytes = entry_bytes,
            .block_shift = __builtin_ctz(layer->shape.block_size)};
}

static inline pool_state pool_state_of(const step *step, const kv_pool *pool, int state) {
    return {pool->data, pool->layout.block_bytes, step->batch, pool->layout.states[state]};
}

static inline const device_batch *layer_batch(const step *step, const kv_pool *pool, int layer) {
    return step->batch + pool->layout.layers[layer].group;
}
