/* Preparing a head for the pool. A head belongs to `lanes` neighbouring lanes: a power of two, up to WARP.
 *
 * Attention multiplies a masked value by zero, which must give zero. So if a position has anything that is
 * not finite, its value is stored as finite and its key as NaN, and only the rows that see it fail. */
#pragma once

#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/thread_block.cuh"
#include "kernels/fp8.h"

/* The whole warp calls it, each lane with the sum of its own squares. */
DEVICE_FUNCTION float inverse_root_mean_square(float squares, int size, float epsilon, int lanes) {
    return 1 / sqrtf(warp_sum(squares, lanes) / (float)size + epsilon);
}

DEVICE_FUNCTION bool pair_is_finite(dtype operand, uint32_t pair) {
    uint32_t exponent = operand == DTYPE_BF16 ? 0x7F80 : 0x7C00;
    return (pair & exponent) != exponent && (pair >> 16 & exponent) != exponent;
}

/* Stores operands in a head of the pool. `column` is a multiple of their number. */
template <int PAIRS>
DEVICE_FUNCTION void store_in_pool(uint8_t *head, int column, aligned_array<uint32_t, PAIRS> pairs,
                                   dtype operand, bool fp8) {
    if (!fp8) {
        *(decltype(pairs) *)&head[column * sizeof(uint16_t)] = pairs;
        return;
    }
    UNROLLED
    for (int i = 0; i < 2 * PAIRS; i++) {
        float element = widen(operand, (uint16_t)(pairs.items[i / 2] >> i % 2 * 16));
        head[fp8_pool_byte(column + i)] = fp8_round_saturating(element);
    }
}
