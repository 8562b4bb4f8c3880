/* What is built on a vector layer. An ISA's file includes its layer, and then the operations. */
#pragma once

#include "base/memory.h"

enum {
    ALL_LANES = (1 << LANES) - 1
};

ALWAYS_INLINE vec vec_add(vec left, vec right) {
    LANEWISE(+);
}

ALWAYS_INLINE vec vec_sub(vec left, vec right) {
    LANEWISE(-);
}

ALWAYS_INLINE vec vec_mul(vec left, vec right) {
    LANEWISE(*);
}

ALWAYS_INLINE vec vec_div(vec left, vec right) {
    LANEWISE(/);
}

/* The bits of the first `count` lanes, or of all. */
ALWAYS_INLINE unsigned first_lanes(int count) {
    return count >= LANES ? ALL_LANES : (1U << count) - 1;
}

ALWAYS_INLINE float vec_sum(vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = vec_add(value, vec_swap(value, distance));
    }
    return vec_first(value);
}

ALWAYS_INLINE float vec_largest(vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = vec_max(value, vec_swap(value, distance));
    }
    return vec_first(value);
}

/* 2 to a power of up to MATH_EXP2_HIGHEST, by a polynomial in its fraction. The highest term comes first. */
ALWAYS_INLINE vec vec_exp2_by(vec power, const float *terms, int term_count) {
    vec clamped = vec_max(vec_all(MATH_EXP2_LOWEST), power);
    vec rounded = vec_add(clamped, vec_all(MATH_EXP2_ROUNDER));
    vec fraction = vec_sub(clamped, vec_sub(rounded, vec_all(MATH_EXP2_ROUNDER)));
    vec sum = vec_all(terms[0]);
    UNROLLED
    for (int i = 1; i < term_count; i++) {
        sum = vec_fma(sum, fraction, vec_all(terms[i]));
    }
    return vec_mul(sum, vec_shift_to_exponent(rounded));
}

/* math_exp2 in each lane, for powers up to MATH_EXP2_HIGHEST. */
ALWAYS_INLINE vec vec_exp2(vec power) {
    static const float terms[] = {MATH_EXP2_C5, MATH_EXP2_C4, MATH_EXP2_C3, MATH_EXP2_C2, MATH_EXP2_C1, 1};
    return vec_exp2_by(power, terms, COUNT_OF(terms));
}

/* For any power, within 1.1e-4 of the truth: a twentieth of what rounding to bf16 loses. */
ALWAYS_INLINE vec vec_rough_exp2(vec power) {
    static const float terms[] = {0.05500903F, 0.24221125F, 0.69328295F, 1};
    return vec_exp2_by(vec_min(vec_all(MATH_EXP2_HIGHEST), power), terms, COUNT_OF(terms));
}

/* math_exp in each lane. */
ALWAYS_INLINE vec vec_exp(vec power) {
    return vec_exp2(vec_min(vec_all(MATH_EXP2_HIGHEST), vec_mul(power, vec_all(MATH_LOG2_E))));
}
