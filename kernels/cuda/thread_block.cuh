/* What the threads of a block do together. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int WARP = 32;
constexpr int CHUNK = 8; /* operands in 16 bytes */

/* Operands in shared memory, in panels that are 128 bytes wide, or 64. Each row's chunks are permuted, so
 * that the 8 rows of a matrix that ldmatrix reads lie in different banks. It is also wgmma's swizzle. */
template <int ROWS, int COLUMNS> struct tile {
    static constexpr int CHUNKS = COLUMNS / CHUNK;
    static constexpr int PANEL_CHUNKS = CHUNKS % 8 == 0 ? 8 : 4; /* with 4, rows alternate between banks */
    static_assert(CHUNKS % PANEL_CHUNKS == 0);

    uint4 panels[CHUNKS / PANEL_CHUNKS][ROWS][PANEL_CHUNKS];

    DEVICE_FUNCTION uint4 *at(int row, unsigned chunk) {
        return &panels[chunk / PANEL_CHUNKS][row][chunk % PANEL_CHUNKS ^ ((row & 7) * PANEL_CHUNKS >> 3)];
    }

    /* The place of chunk + offset, for a sum that does not carry out of the permuted bits. A constant offset
     * then costs no register. */
    DEVICE_FUNCTION uint4 *at(int row, int chunk, int offset) {
        return at(row, chunk + offset % PANEL_CHUNKS) + offset / PANEL_CHUNKS * ROWS * PANEL_CHUNKS;
    }
};

/* Over each `lanes` neighbouring lanes, a power of two. The whole warp calls it. */
DEVICE_FUNCTION float warp_sum(float value, int lanes) {
    for (int mask = lanes / 2; mask > 0; mask /= 2) {
        value += exchange(value, mask);
    }
    return value;
}

/* Combines a value from every thread, in a fixed order, and gives each thread the result. It is also a
 * barrier. */
template <int THREADS> struct reducer {
    uint64_t places[THREADS / WARP];

    template <class Value, class Combine> DEVICE_FUNCTION Value reduce(Value value, Combine combine) {
        UNROLLED
        for (int mask = WARP / 2; mask > 0; mask /= 2) {
            value = combine(value, exchange(value, mask));
        }
        if (threadIdx.x % WARP == 0) {
            memcpy(&places[threadIdx.x / WARP], &value, sizeof value);
        }
        __syncthreads();
        memcpy(&value, &places[0], sizeof value);
        UNROLLED
        for (int warp = 1; warp < THREADS / WARP; warp++) {
            Value other;
            memcpy(&other, &places[warp], sizeof other);
            value = combine(value, other);
        }
        __syncthreads();
        return value;
    }

    DEVICE_FUNCTION float sum(float value) {
        return reduce(value, [](float left, float right) { return left + right; });
    }

    DEVICE_FUNCTION uint64_t largest(uint64_t value) {
        return reduce(value, [](uint64_t left, uint64_t right) { return MAX(left, right); });
    }
};
