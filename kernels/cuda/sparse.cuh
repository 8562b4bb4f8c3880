/* What the kernels of kernels/sparse.h share. */
#pragma once

#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/thread_block.cuh"

/* Finds a row's keys in a cached layer by their numbers. A kernel argument. */
struct keyed_layer {
    pool_layer layer;
    const device_batch *batch;
    int stride; /* 0 if there is no layer */
    int stride_shift;

    DEVICE_FUNCTION const int32_t *table_of(int row) const {
        return batch->blocks + batch->spans[batch->rows[row].span].first_block;
    }

    DEVICE_FUNCTION uint8_t *at(const int32_t *table, int kv_head, int key) const {
        int position = (key + 1) * stride - 1;
        unsigned in_block = position & ((1 << layer.block_shift) - 1);
        return layer.entry(kv_head, table[position >> layer.block_shift], in_block >> stride_shift);
    }
};

static inline keyed_layer keyed_layer_of(const step *step, const kv_pool *pool, int layer) {
    if (layer == NO_LAYER) {
        return {};
    }
    int stride = MAX(pool->layout.layers[layer].shape.stride, 1);
    return {pool_layer_of(pool, layer), layer_batch(step, pool, layer), stride, __builtin_ctz(stride)};
}

/* A step of few rows spreads each over many blocks, which leave their results here for a second kernel.
 * Graphs hold the address, so the size never changes. */
constexpr size_t SPARSE_SCRATCH_PER_SM = 288 << 10;

static inline const scratch *sparse_scratch(gpu *gpu, kv_pool *pool) {
    scratch_grow(gpu, &pool->sparse_scratch, gpu->sm_count * SPARSE_SCRATCH_PER_SM);
    return &pool->sparse_scratch;
}
