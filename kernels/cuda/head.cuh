/* Preparing a head for the pool. A head belongs to `lanes` neighbouring lanes: a power of two, up to WARP. */
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/layout.cuh"

/* The whole warp calls it. */
DEVICE_FUNCTION float sum_of_lanes(float value, int lanes) {
    for (int mask = lanes / 2; mask > 0; mask /= 2) {
        value += exchange(value, mask);
    }
    return value;
}

/* The whole warp calls it. */
DEVICE_FUNCTION float inverse_root_mean_square(const float2 *head, int pairs, float epsilon, int lanes) {
    float squares = 0;
    for (int pair = threadIdx.x & (lanes - 1); pair < pairs; pair += lanes) {
        float2 value = head[pair];
        squares += value.x * value.x + value.y * value.y;
    }
    return 1 / sqrtf(sum_of_lanes(squares, lanes) / (float)(2 * pairs) + epsilon);
}

DEVICE_FUNCTION float2 normed_pair(float2 value, float inverse, float2 scale) {
    return {value.x * inverse * scale.x, value.y * inverse * scale.y};
}

DEVICE_FUNCTION bool pair_is_finite(dtype operand, uint32_t pair) {
    return fabsf(widen(operand, (uint16_t)pair)) < INFINITY && fabsf(widen(operand, pair >> 16)) < INFINITY;
}
