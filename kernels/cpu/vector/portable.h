/* The vector layer for any processor, and the contract of the other layers: each gives these bits, lane for
 * lane, when denormals are flushed. Pointers may have any alignment. */
#pragma once

#include "kernels/cpu/path.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 2,      /* the most rows whose sums fit in registers */
    WIDE_TILE_ROWS = 0, /* the most that fit with two vectors of sums each */
    DOT_PHASES = 2      /* how many vec_dot calls take in a pair */
};

/* The compiler maps these to whatever registers the baseline instruction set has. */
typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t vec_bits __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef double vec_wide __attribute__((vector_size(LANES * sizeof(double))));

/* A bf16 value as activations hold it. */
typedef float operand;

/* One phase of 16 pairs, in the form that vec_dot takes. */
typedef vec factor;

#define EACH_LANE(expression)                                                                                \
    vec result = {0};                                                                                        \
    for (int i = 0; i < LANES; i++) {                                                                        \
        result[i] = (expression);                                                                            \
    }                                                                                                        \
    return result

static inline vec vec_all(float value) {
    return value - (vec){0};
}

static inline vec vec_load(const float *from) {
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline void vec_store(float *to, vec value) {
    memcpy(to, &value, sizeof value);
}

static inline vec vec_add(vec left, vec right) {
    return left + right;
}

static inline vec vec_sub(vec left, vec right) {
    return left - right;
}

static inline vec vec_mul(vec left, vec right) {
    return left * right;
}

static inline vec vec_div(vec left, vec right) {
    return left / right;
}

/* left * right + addend, rounded once. */
static inline vec vec_fma(vec left, vec right, vec addend) {
    EACH_LANE(fmaf(left[i], right[i], addend[i]));
}

/* Both give `right` if either is NaN. */
static inline vec vec_max(vec left, vec right) {
    EACH_LANE(left[i] > right[i] ? left[i] : right[i]);
}

static inline vec vec_min(vec left, vec right) {
    EACH_LANE(left[i] < right[i] ? left[i] : right[i]);
}

/* Bit i says whether lane i is less. */
static inline unsigned vec_less(vec left, vec right) {
    unsigned lanes = 0;
    for (int i = 0; i < LANES; i++) {
        lanes |= (unsigned)(left[i] < right[i]) << i;
    }
    return lanes;
}

/* Lane i comes from `chosen` if bit i is set. */
static inline vec vec_select(unsigned lanes, vec chosen, vec other) {
    EACH_LANE(((lanes >> i) & 1) ? chosen[i] : other[i]);
}

/* Shifts each lane's lowest bits into its exponent field. */
static inline vec vec_shift_to_exponent(vec value) {
    return (vec)((vec_bits)value << MATH_MANTISSA_BITS);
}

/* Lane i becomes lane i ^ distance, for a distance of 8, 4, 2 or 1. */
static inline vec vec_swap(vec value, int distance) {
    EACH_LANE(value[i ^ distance]);
}

static inline float vec_first(vec value) {
    return value[0];
}

static inline void vec_store_operands(operand *to, vec value) {
    for (int i = 0; i < LANES; i++) {
        to[i] = math_from_bf16(math_to_bf16(value[i]));
    }
}

/* A pair's odd element is the first phase, and its even element the second. */
static inline factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    vec_bits both;
    memcpy(&both, pairs, sizeof both);
    return (vec)(phase == 0 ? both & 0xFFFF0000U : both << 16);
}

/* Two operands, as the same pair in every lane. */
static inline factor factor_of_operands(const operand *two, int phase) {
    return vec_all(two[1 - phase]);
}

/* A fused multiply-add for each element of the phase. Not every processor has one, but doubles round alike:
 * the product is exact, and a double has more than twice the digits of either term of the sum. */
static inline vec vec_dot(vec sum, factor left, factor right) {
    vec_wide product = __builtin_convertvector(left, vec_wide) * __builtin_convertvector(right, vec_wide);
    sum = __builtin_convertvector(product + __builtin_convertvector(sum, vec_wide), vec);
    /* Without this, gcc 12 drops the rounding to float between two calls. */
    __asm__("" : "+m"(sum));
    return sum;
}
