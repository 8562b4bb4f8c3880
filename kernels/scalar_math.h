/* Elementary functions, for C and for CUDA C++. They are made of operations that IEEE 754 defines exactly,
 * so every machine gets the same bits, which no two maths libraries promise. The compiler must not fuse
 * multiplies and adds of its own accord. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define SHARED_FUNCTION static inline __host__ __device__
#else
#define SHARED_FUNCTION static inline
#endif

#define MATH_LOG2_E 1.44269504F
#define MATH_LN_2 0.693147181F

/* 2^f is within 1e-7 of 1 + f * (C1 + f * (C2 + ...)) for f from -1/2 to 1/2. */
#define MATH_EXP2_C1 0.693146978F
#define MATH_EXP2_C2 0.24022242F
#define MATH_EXP2_C3 0.0555073377F
#define MATH_EXP2_C4 0.00967151754F
#define MATH_EXP2_C5 0.00132647352F
#define MATH_EXP2_LOWEST (-127.0F) /* gives 0 */
#define MATH_EXP2_HIGHEST 128.0F   /* gives infinity */
/* Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the lowest bits. */
#define MATH_EXP2_ROUNDER (0x1.8p23F + 127.0F)
/* gelu(x), in the form with tanh, is x * sigmoid(x * (C1 + C3 * x * x)). */
#define MATH_GELU_C1 1.59576912F
#define MATH_GELU_C3 0.0713548163F

enum {
    MATH_MANTISSA_BITS = 23
};

SHARED_FUNCTION uint32_t math_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SHARED_FUNCTION float math_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* NaN stays NaN. */
SHARED_FUNCTION float math_clamp(float value, float lowest, float highest) {
    float raised = value < lowest ? lowest : value;
    return raised > highest ? highest : raised;
}

SHARED_FUNCTION float math_exp2(float power) {
    float clamped = math_clamp(power, MATH_EXP2_LOWEST, MATH_EXP2_HIGHEST);
    float rounded = clamped + MATH_EXP2_ROUNDER;
    float fraction = clamped - (rounded - MATH_EXP2_ROUNDER);
    float sum = fmaf(MATH_EXP2_C5, fraction, MATH_EXP2_C4);
    sum = fmaf(sum, fraction, MATH_EXP2_C3);
    sum = fmaf(sum, fraction, MATH_EXP2_C2);
    sum = fmaf(sum, fraction, MATH_EXP2_C1);
    sum = fmaf(sum, fraction, 1.0F);
    return sum * math_from_bits(math_bits(rounded) << MATH_MANTISSA_BITS);
}

SHARED_FUNCTION float math_exp(float power) {
    return math_exp2(power * MATH_LOG2_E);
}

SHARED_FUNCTION float math_silu(float value) {
    return value / (1.0F + math_exp(-value));
}

SHARED_FUNCTION float math_gelu(float value) {
    return value / (1.0F + math_exp(-value * fmaf(value * value, MATH_GELU_C3, MATH_GELU_C1)));
}

/* NaN stays NaN. */
SHARED_FUNCTION float math_relu(float value) {
    return value < 0 ? 0.0F : value;
}

/* log((1 + s) / (1 - s)), for s within 0.18 of zero. */
SHARED_FUNCTION float math_log_ratio(float s) {
    float square = s * s;
    float sum = fmaf(2.0F / 9, square, 2.0F / 7);
    sum = fmaf(sum, square, 2.0F / 5);
    sum = fmaf(sum, square, 2.0F / 3);
    return fmaf(sum, square, 2.0F) * s;
}

/* For positive, finite, normal numbers. */
SHARED_FUNCTION float math_log(float value) {
    uint32_t bits = math_bits(value);
    int32_t exponent = (int32_t)(bits - math_bits(0.707106781F)) >> MATH_MANTISSA_BITS;
    float near_one = math_from_bits(bits - ((uint32_t)exponent << MATH_MANTISSA_BITS));
    return fmaf((float)exponent, MATH_LN_2, math_log_ratio((near_one - 1.0F) / (near_one + 1.0F)));
}

/* log(1 - value), for a value from 0 to just under 1. It keeps the digits of a small value. */
SHARED_FUNCTION float math_log_complement(float value) {
    return value < 0.25F ? -math_log_ratio(value / (2.0F - value)) : math_log(1.0F - value);
}

/* log(1 + exp(value)). It keeps the digits of a small result. */
SHARED_FUNCTION float math_softplus(float value) {
    float small = math_exp(-fabsf(value));
    return math_relu(value) +
           (small < 0.4F ? math_log_ratio(small / (2.0F + small)) : math_log(1.0F + small));
}

/* For angles within 2^30 of zero. Doubles keep the digits that taking away whole turns would lose. */
SHARED_FUNCTION void math_sincos(float *sine, float *cosine, float angle) {
    const double quarter_turn = 1.5707963267948966;
    int32_t quarters = (int32_t)(angle * (1 / quarter_turn) + (angle < 0 ? -0.5 : 0.5));
    double rest = angle - quarters * quarter_turn;
    double square = rest * rest;
    double odd = 1.0 / 362880 - square * (1.0 / 39916800);
    odd = rest * (1 - square * (1.0 / 6 - square * (1.0 / 120 - square * (1.0 / 5040 - square * odd))));
    double even = 1.0 / 40320 - square * (1.0 / 3628800);
    even = 1 - square * (1.0 / 2 - square * (1.0 / 24 - square * (1.0 / 720 - square * even)));
    double turned_sine = (quarters & 1) ? even : odd;
    double turned_cosine = (quarters & 1) ? -odd : even;
    *sine = (float)((quarters & 2) ? -turned_sine : turned_sine);
    *cosine = (float)((quarters & 2) ? -turned_cosine : turned_cosine);
}

/* To the nearest, ties to even. */
SHARED_FUNCTION uint16_t math_to_bf16(float value) {
    uint32_t bits = math_bits(value);
    uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    uint32_t quiet_nan = bits | 0x400000;
    return (uint16_t)(((bits & 0x7FFFFFFF) > 0x7F800000 ? quiet_nan : rounded) >> 16);
}

SHARED_FUNCTION float math_from_bf16(uint16_t bits) {
    return math_from_bits((uint32_t)bits << 16);
}

SHARED_FUNCTION float math_from_f16(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t magnitude = bits & 0x7FFF;
    uint32_t normal = (magnitude << 13) + ((127U - 15) << MATH_MANTISSA_BITS);
    uint32_t not_finite = (magnitude << 13) | 0x7F800000;
    uint32_t subnormal = math_bits((float)(int32_t)magnitude * 0x1p-24F);
    uint32_t finite = magnitude < 0x400 ? subnormal : normal;
    return math_from_bits(sign | (magnitude < 0x7C00 ? finite : not_finite));
}

/* e4m3. Its two NaNs give 480 and -480. */
SHARED_FUNCTION float math_from_fp8(uint8_t bits) {
    return math_from_f16((uint16_t)((bits & 0x80) << 8 | (bits & 0x7F) << 7)) * 256.0F;
}
