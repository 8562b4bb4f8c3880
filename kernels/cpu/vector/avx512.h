/* The vector layer for AVX-512 with BF16. portable.h has the contract. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/path.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 12,
    WIDE_TILE_ROWS = 12,
    DOT_PHASES = 1
};

typedef __m512 vec;
typedef uint16_t operand;
typedef __m512bh factor;

ALWAYS_INLINE vec vec_all(float value) {
    return _mm512_set1_ps(value);
}

ALWAYS_INLINE vec vec_load(const float *from) {
    return _mm512_loadu_ps(from);
}

ALWAYS_INLINE void vec_store(float *to, vec value) {
    _mm512_storeu_ps(to, value);
}

ALWAYS_INLINE vec vec_add(vec left, vec right) {
    return _mm512_add_ps(left, right);
}

ALWAYS_INLINE vec vec_sub(vec left, vec right) {
    return _mm512_sub_ps(left, right);
}

ALWAYS_INLINE vec vec_mul(vec left, vec right) {
    return _mm512_mul_ps(left, right);
}

ALWAYS_INLINE vec vec_div(vec left, vec right) {
    return _mm512_div_ps(left, right);
}

ALWAYS_INLINE vec vec_max(vec left, vec right) {
    return _mm512_max_ps(left, right);
}

ALWAYS_INLINE vec vec_min(vec left, vec right) {
    return _mm512_min_ps(left, right);
}

ALWAYS_INLINE vec vec_fma(vec left, vec right, vec addend) {
    return _mm512_fmadd_ps(left, right, addend);
}

ALWAYS_INLINE unsigned vec_less(vec left, vec right) {
    return _mm512_cmp_ps_mask(left, right, _CMP_LT_OQ);
}

ALWAYS_INLINE vec vec_select(unsigned lanes, vec chosen, vec other) {
    return _mm512_mask_blend_ps((__mmask16)lanes, other, chosen);
}

ALWAYS_INLINE vec vec_shift_to_exponent(vec value) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(value), MATH_MANTISSA_BITS));
}

ALWAYS_INLINE vec vec_swap(vec value, int distance) {
    __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance)), value);
}

ALWAYS_INLINE float vec_first(vec value) {
    return _mm512_cvtss_f32(value);
}

ALWAYS_INLINE void vec_store_operands(operand *to, vec value) {
    _mm256_storeu_si256((__m256i *)to, (__m256i)_mm512_cvtneps_pbh(value));
}

ALWAYS_INLINE factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    (void)phase;
    return (factor)_mm512_loadu_si512(pairs);
}

ALWAYS_INLINE factor factor_of_operands(const operand *two, int phase) {
    (void)phase;
    int32_t pair;
    memcpy(&pair, two, sizeof pair);
    return (factor)_mm512_set1_epi32(pair);
}

ALWAYS_INLINE vec vec_dot(vec sum, factor left, factor right) {
    return _mm512_dpbf16_ps(sum, left, right);
}
