/* The vector layer in plain C, and the contract of the other layers: each gives these bits, lane for lane,
 * when denormals are flushed. Pointers may have any alignment. */
#pragma once

#include "kernels/cpu/path.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 2,      /* the most rows whose sums fit in registers */
    WIDE_TILE_ROWS = 0, /* the most that fit with two vectors of sums each */
    DOT_PHASES = 2      /* how many vec_dot calls take in a pair */
};

typedef struct {
    float lane[LANES];
} vec;

/* A bf16 value as activations hold it. */
typedef float operand;

/* One phase of 16 pairs, in the form that vec_dot takes. */
typedef vec factor;

#define EACH_LANE(expression)                                                                                \
    vec result;                                                                                              \
    for (int i = 0; i < LANES; i++) {                                                                        \
        result.lane[i] = (expression);                                                                       \
    }                                                                                                        \
    return result

static inline vec vec_all(float value) {
    EACH_LANE(value);
}

static inline vec vec_load(const float *from) {
    EACH_LANE(from[i]);
}

static inline void vec_store(float *to, vec value) {
    memcpy(to, value.lane, sizeof value.lane);
}

static inline vec vec_add(vec left, vec right) {
    EACH_LANE(left.lane[i] + right.lane[i]);
}

static inline vec vec_sub(vec left, vec right) {
    EACH_LANE(left.lane[i] - right.lane[i]);
}

static inline vec vec_mul(vec left, vec right) {
    EACH_LANE(left.lane[i] * right.lane[i]);
}

static inline vec vec_div(vec left, vec right) {
    EACH_LANE(left.lane[i] / right.lane[i]);
}

/* left * right + addend, rounded once. */
static inline vec vec_fma(vec left, vec right, vec addend) {
    EACH_LANE(fmaf(left.lane[i], right.lane[i], addend.lane[i]));
}

/* Both give `right` if either is NaN. */
static inline vec vec_max(vec left, vec right) {
    EACH_LANE(left.lane[i] > right.lane[i] ? left.lane[i] : right.lane[i]);
}

static inline vec vec_min(vec left, vec right) {
    EACH_LANE(left.lane[i] < right.lane[i] ? left.lane[i] : right.lane[i]);
}

/* Bit i says whether lane i is less. */
static inline unsigned vec_less(vec left, vec right) {
    unsigned lanes = 0;
    for (int i = 0; i < LANES; i++) {
        lanes |= (unsigned)(left.lane[i] < right.lane[i]) << i;
    }
    return lanes;
}

/* Lane i comes from `chosen` if bit i is set. */
static inline vec vec_select(unsigned lanes, vec chosen, vec other) {
    EACH_LANE(((lanes >> i) & 1) ? chosen.lane[i] : other.lane[i]);
}

/* Shifts each lane's lowest bits into its exponent field. */
static inline vec vec_shift_to_exponent(vec value) {
    EACH_LANE(math_from_bits(math_bits(value.lane[i]) << MATH_MANTISSA_BITS));
}

/* Lane i becomes lane i ^ distance, for a distance of 8, 4, 2 or 1. */
static inline vec vec_swap(vec value, int distance) {
    EACH_LANE(value.lane[i ^ distance]);
}

static inline float vec_first(vec value) {
    return value.lane[0];
}

static inline void vec_store_operands(operand *to, vec value) {
    for (int i = 0; i < LANES; i++) {
        to[i] = math_from_bf16(math_to_bf16(value.lane[i]));
    }
}

/* A pair's odd element is the first phase, and its even element the second. */
static inline factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    EACH_LANE(math_from_bits(phase == 0 ? pairs[i] & 0xFFFF0000U : pairs[i] << 16));
}

/* Two operands, as the same pair in every lane. */
static inline factor factor_of_operands(const operand *two, int phase) {
    return vec_all(two[1 - phase]);
}

/* A fused multiply-add for each element of the phase. Not every processor has one, but doubles round alike:
 * the product is exact, and a double has more than twice the digits of either term of the sum. */
static inline vec vec_dot(vec sum, factor left, factor right) {
    EACH_LANE((float)((double)left.lane[i] * right.lane[i] + sum.lane[i]));
}
