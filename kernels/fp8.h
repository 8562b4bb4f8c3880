/* Rounding to e4m3, for C and for CUDA C++. math_from_fp8 is the way back. */
#pragma once

#include "kernels/scalar_math.h"

#define FP8_LARGEST 448.0F
#define FP8_SMALLEST_NORMAL 0x1p-6F
#define FP8_NAN 0x7F

/* To the nearest, ties to even, for a value that rounds to no more than FP8_LARGEST. */
SHARED_FUNCTION uint8_t fp8_round(float value) {
    const uint32_t dropped_bits = MATH_MANTISSA_BITS - 3;
    const uint32_t under_half = (1U << (dropped_bits - 1)) - 1;
    const uint32_t bias_difference = (127 - 7) << 3;
    float magnitude = fabsf(value);
    uint32_t bits = math_bits(magnitude);
    uint32_t normal = ((bits + under_half + (bits >> dropped_bits & 1)) >> dropped_bits) - bias_difference;
    /* The last bit of 2^14 is worth 2^-9, as a subnormal's is. */
    uint32_t subnormal = math_bits(magnitude + 0x1p14F);
    uint32_t sign = math_bits(value) >> 24 & 0x80;
    return (uint8_t)(sign | (magnitude < FP8_SMALLEST_NORMAL ? subnormal : normal));
}

/* As a KV pool rounds: a larger magnitude gives FP8_LARGEST, and what is not finite gives FP8_NAN. */
SHARED_FUNCTION uint8_t fp8_round_saturating(float value) {
    uint8_t finite = fp8_round(math_clamp(value, -FP8_LARGEST, FP8_LARGEST));
    return fabsf(value) < INFINITY ? finite : (uint8_t)FP8_NAN;
}
