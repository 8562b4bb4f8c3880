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

/* Pairs of elements, f32 or operands, read as f32. */
struct pair_reader {
    const void *data;
    dtype type;

    DEVICE_FUNCTION float2 operator[](size_t pair) const {
        if (type == DTYPE_F32) {
            return ((const float2 *)data)[pair];
        }
        uint32_t bits = ((const uint32_t *)data)[pair];
        return {widen(type, (uint16_t)bits), widen(type, bits >> 16)};
    }

    DEVICE_FUNCTION pair_reader operator+(size_t pairs) const {
        return {(const char *)data + 2 * pairs * dtype_bytes(type), type};
    }
};

/* The whole warp calls it. */
template <class Pairs>
DEVICE_FUNCTION float inverse_root_mean_square(Pairs head, int pairs, float epsilon, int lanes) {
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
