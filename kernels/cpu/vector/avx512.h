/* The vector layer for AVX-512 with BF16 and VNNI. portable.h has the contract. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/isa.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 12,
    WIDE_TILE_ROWS = 12,
    DOT_PHASES = 1,
    BYTE_TILE_ROWS = 6,
    PART_LIMIT = 0,
    BYTE_DOT_BIAS = 0
};

typedef __m512 vec;
typedef __m512i words;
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

#define LANEWISE(OPERATOR) return left OPERATOR right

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

ALWAYS_INLINE vec vec_load_operands(const operand *from) {
    __m512i widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(widened, 16));
}

ALWAYS_INLINE factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    (void)phase;
    return (factor)_mm512_loadu_si512(pairs);
}

/* A normal number's bits only move. The eight subnormal magnitudes are looked up. */
ALWAYS_INLINE factor factor_of_fp8(const uint8_t *pairs, int phase) {
    (void)phase;
    enum {
        A_AND_B_OR_C = 0xEA
    };
    __m512i subnormals =
        _mm512_zextsi128_si512(_mm_setr_epi16(0, 0x3700, 0x3780, 0x37C0, 0x3800, 0x3820, 0x3840, 0x3860));
    __m512i codes = _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)pairs));
    __m512i normal = _mm512_ternarylogic_epi32(_mm512_slli_epi16(codes, 4), _mm512_set1_epi16(0x07F0),
                                               _mm512_set1_epi16(0x3800), A_AND_B_OR_C);
    __mmask32 is_subnormal = _mm512_testn_epi16_mask(codes, _mm512_set1_epi16(0x78));
    __m512i magnitude = _mm512_mask_permutexvar_epi16(normal, is_subnormal, codes, subnormals);
    return (factor)_mm512_ternarylogic_epi32(codes, _mm512_set1_epi16(INT16_MIN), magnitude, A_AND_B_OR_C);
}

ALWAYS_INLINE void factor_store_pairs(bf16_pair *to, const factor *phases) {
    _mm512_storeu_si512(to, (__m512i)phases[0]);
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

ALWAYS_INLINE words words_all(uint32_t value) {
    return _mm512_set1_epi32((int)value);
}

ALWAYS_INLINE words words_load(const void *from) {
    return _mm512_loadu_si512(from);
}

ALWAYS_INLINE words words_add(words left, words right) {
    return _mm512_add_epi32(left, right);
}

ALWAYS_INLINE words words_mask(words value, uint32_t mask) {
    return _mm512_and_si512(value, words_all(mask));
}

ALWAYS_INLINE words words_shift_left(words value, int bits) {
    return _mm512_slli_epi32(value, bits);
}

ALWAYS_INLINE words words_shift_right(words value, int bits) {
    return _mm512_srli_epi32(value, bits);
}

ALWAYS_INLINE words words_dot(words sum, words bytes, const int8_t *four) {
    uint32_t word;
    memcpy(&word, four, sizeof word);
    return _mm512_dpbusd_epi32(sum, bytes, words_all(word));
}

ALWAYS_INLINE words words_dot_small(words sum, words bytes, const int8_t *four) {
    return words_dot(sum, bytes, four);
}

ALWAYS_INLINE words words_add_part(words sum, words part) {
    return words_add(sum, part);
}

ALWAYS_INLINE words words_or(words left, words right) {
    return _mm512_or_si512(left, right);
}

ALWAYS_INLINE words words_look_up(words indices, const uint8_t *table) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table)), indices);
}

ALWAYS_INLINE words words_load_bytes(const void *from) {
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

ALWAYS_INLINE vec vec_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

ALWAYS_INLINE vec vec_of_bits(words bits) {
    return _mm512_castsi512_ps(bits);
}

ALWAYS_INLINE vec vec_of_integers(words integers) {
    return _mm512_cvtepi32_ps(integers);
}

ALWAYS_INLINE void vec_store_low_bytes(int8_t *to, vec value) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(_mm512_castps_si512(value)));
}
