/* The vector layer for AVX2 with FMA and F16C: two registers to a vector. portable.h has the contract. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/isa.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 6,
    WIDE_TILE_ROWS = 2,
    DOT_PHASES = 2,
    BYTE_TILE_ROWS = 4,
    BYTE_DOT_BIAS = BYTE_BIAS,
    PART_LIMIT = 128,
    HALF_LANES = LANES / 2
};

typedef struct {
    __m256 low;
    __m256 high;
} vec;

typedef struct {
    __m256i low;
    __m256i high;
} words;

/* Widened already, so that a matmul broadcasts it straight from memory. */
typedef float operand;

typedef vec factor;

ALWAYS_INLINE vec vec_all(float value) {
    return (vec){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

ALWAYS_INLINE vec vec_load(const float *from) {
    return (vec){_mm256_loadu_ps(from), _mm256_loadu_ps(from + HALF_LANES)};
}

ALWAYS_INLINE void vec_store(float *to, vec value) {
    _mm256_storeu_ps(to, value.low);
    _mm256_storeu_ps(to + HALF_LANES, value.high);
}

#define LANEWISE(OPERATOR) return ((vec){left.low OPERATOR right.low, left.high OPERATOR right.high})

ALWAYS_INLINE vec vec_max(vec left, vec right) {
    return (vec){_mm256_max_ps(left.low, right.low), _mm256_max_ps(left.high, right.high)};
}

ALWAYS_INLINE vec vec_min(vec left, vec right) {
    return (vec){_mm256_min_ps(left.low, right.low), _mm256_min_ps(left.high, right.high)};
}

ALWAYS_INLINE vec vec_fma(vec left, vec right, vec addend) {
    return (vec){_mm256_fmadd_ps(left.low, right.low, addend.low),
                 _mm256_fmadd_ps(left.high, right.high, addend.high)};
}

ALWAYS_INLINE unsigned vec_less(vec left, vec right) {
    unsigned low = _mm256_movemask_ps(_mm256_cmp_ps(left.low, right.low, _CMP_LT_OQ));
    unsigned high = _mm256_movemask_ps(_mm256_cmp_ps(left.high, right.high, _CMP_LT_OQ));
    return low | high << HALF_LANES;
}

ALWAYS_INLINE __m256 half_select(unsigned lanes, __m256 chosen, __m256 other) {
    __m256i to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
    __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32((int)lanes), to_sign);
    return _mm256_blendv_ps(other, chosen, _mm256_castsi256_ps(signs));
}

ALWAYS_INLINE vec vec_select(unsigned lanes, vec chosen, vec other) {
    return (vec){half_select(lanes, chosen.low, other.low),
                 half_select(lanes >> HALF_LANES, chosen.high, other.high)};
}

ALWAYS_INLINE __m256 half_shift(__m256 value, int bits) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(value), bits));
}

ALWAYS_INLINE vec vec_shift_to_exponent(vec value) {
    return (vec){half_shift(value.low, MATH_MANTISSA_BITS), half_shift(value.high, MATH_MANTISSA_BITS)};
}

ALWAYS_INLINE vec vec_swap(vec value, int distance) {
    if (distance == HALF_LANES) {
        return (vec){value.high, value.low};
    }
    __m256i from = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(distance));
    return (vec){_mm256_permutevar8x32_ps(value.low, from), _mm256_permutevar8x32_ps(value.high, from)};
}

ALWAYS_INLINE float vec_first(vec value) {
    return _mm256_cvtss_f32(value.low);
}

ALWAYS_INLINE __m256 half_upper_bits(__m256 value) {
    return _mm256_and_ps(value, _mm256_castsi256_ps(_mm256_set1_epi32((int)0xFFFF0000U)));
}

ALWAYS_INLINE __m256 half_round_to_bf16(__m256 value) {
    __m256i bits = _mm256_castps_si256(value);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7FFF));
    __m256 is_nan = _mm256_cmp_ps(value, value, _CMP_UNORD_Q);
    return half_upper_bits(_mm256_or_ps(_mm256_castsi256_ps(rounded), is_nan));
}

ALWAYS_INLINE void vec_store_operands(operand *to, vec value) {
    vec_store(to, (vec){half_round_to_bf16(value.low), half_round_to_bf16(value.high)});
}

ALWAYS_INLINE vec vec_load_operands(const operand *from) {
    return vec_load(from);
}

ALWAYS_INLINE factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    vec both = vec_load((const float *)pairs);
    if (phase == 0) {
        return (vec){half_upper_bits(both.low), half_upper_bits(both.high)};
    }
    return (vec){half_shift(both.low, 16), half_shift(both.high, 16)};
}

/* By way of f16, whose subnormals are never flushed. */
ALWAYS_INLINE factor factor_of_fp8(const uint8_t *pairs, int phase) {
    __m256i both = _mm256_loadu_si256((const __m256i *)pairs);
    __m256i on_top = phase == 0 ? both : _mm256_slli_epi16(both, 8);
    __m256i halves = _mm256_and_si256(_mm256_srai_epi16(on_top, 1), _mm256_set1_epi16((int16_t)0xBF80));
    return (vec){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                 _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

ALWAYS_INLINE __m256 half_pairs(__m256 odd, __m256 even) {
    return _mm256_or_ps(odd, _mm256_castsi256_ps(_mm256_srli_epi32(_mm256_castps_si256(even), 16)));
}

ALWAYS_INLINE void factor_store_pairs(bf16_pair *to, const factor *phases) {
    vec_store((float *)to,
              (vec){half_pairs(phases[0].low, phases[1].low), half_pairs(phases[0].high, phases[1].high)});
}

ALWAYS_INLINE factor factor_of_operands(const operand *two, int phase) {
    return vec_all(two[1 - phase]);
}

ALWAYS_INLINE vec vec_dot(vec sum, factor left, factor right) {
    return vec_fma(left, right, sum);
}

ALWAYS_INLINE words words_all(uint32_t value) {
    return (words){_mm256_set1_epi32((int)value), _mm256_set1_epi32((int)value)};
}

ALWAYS_INLINE words words_load(const void *from) {
    return (words){_mm256_loadu_si256(from), _mm256_loadu_si256((const __m256i *)from + 1)};
}

ALWAYS_INLINE words words_add(words left, words right) {
    return (words){_mm256_add_epi32(left.low, right.low), _mm256_add_epi32(left.high, right.high)};
}

ALWAYS_INLINE words words_mask(words value, uint32_t mask) {
    __m256i masks = _mm256_set1_epi32((int)mask);
    return (words){_mm256_and_si256(value.low, masks), _mm256_and_si256(value.high, masks)};
}

ALWAYS_INLINE words words_shift_left(words value, int bits) {
    return (words){_mm256_slli_epi32(value.low, bits), _mm256_slli_epi32(value.high, bits)};
}

ALWAYS_INLINE words words_shift_right(words value, int bits) {
    return (words){_mm256_srli_epi32(value.low, bits), _mm256_srli_epi32(value.high, bits)};
}

/* Without this, gcc reorders the additions, and runs out of registers. */
ALWAYS_INLINE __m256i half_in_order(__m256i sum) {
#ifndef __clang__
    __asm__("" : "+x"(sum));
#endif
    return sum;
}

/* Sums of two products saturate at 16 bits, which magnitudes of up to 128 never reach. */
ALWAYS_INLINE __m256i half_small_dot(__m256i part, __m256i bytes, __m256i repeated) {
    return half_in_order(_mm256_add_epi16(part, _mm256_maddubs_epi16(bytes, repeated)));
}

ALWAYS_INLINE __m256i half_add_part(__m256i sum, __m256i part) {
    return half_in_order(_mm256_add_epi32(sum, _mm256_madd_epi16(part, _mm256_set1_epi16(1))));
}

ALWAYS_INLINE __m256i half_byte_dot(__m256i sum, __m256i bytes, __m256i repeated) {
    __m256i centred = _mm256_xor_si256(bytes, _mm256_set1_epi8(INT8_MIN));
    return half_add_part(sum,
                         _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(repeated, centred)));
}

ALWAYS_INLINE __m256i half_repeat(const int8_t *four) {
    int32_t word;
    memcpy(&word, four, sizeof word);
    return _mm256_set1_epi32(word);
}

ALWAYS_INLINE words words_dot(words sum, words bytes, const int8_t *four) {
    __m256i repeated = half_repeat(four);
    return (words){half_byte_dot(sum.low, bytes.low, repeated),
                   half_byte_dot(sum.high, bytes.high, repeated)};
}

ALWAYS_INLINE words words_dot_small(words part, words bytes, const int8_t *four) {
    __m256i repeated = half_repeat(four);
    return (words){half_small_dot(part.low, bytes.low, repeated),
                   half_small_dot(part.high, bytes.high, repeated)};
}

ALWAYS_INLINE words words_add_part(words sum, words part) {
    return (words){half_add_part(sum.low, part.low), half_add_part(sum.high, part.high)};
}

ALWAYS_INLINE words words_or(words left, words right) {
    return (words){_mm256_or_si256(left.low, right.low), _mm256_or_si256(left.high, right.high)};
}

ALWAYS_INLINE words words_look_up(words indices, const uint8_t *table) {
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (words){_mm256_shuffle_epi8(twice, indices.low), _mm256_shuffle_epi8(twice, indices.high)};
}

ALWAYS_INLINE words words_load_bytes(const void *from) {
    return (words){_mm256_cvtepi8_epi32(_mm_loadu_si64(from)),
                   _mm256_cvtepi8_epi32(_mm_loadu_si64((const char *)from + HALF_LANES))};
}

ALWAYS_INLINE vec vec_load_f16(const void *from) {
    return (vec){_mm256_cvtph_ps(_mm_loadu_si128(from)),
                 _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from + 1))};
}

ALWAYS_INLINE vec vec_of_bits(words bits) {
    return (vec){_mm256_castsi256_ps(bits.low), _mm256_castsi256_ps(bits.high)};
}

ALWAYS_INLINE vec vec_of_integers(words integers) {
    return (vec){_mm256_cvtepi32_ps(integers.low), _mm256_cvtepi32_ps(integers.high)};
}

ALWAYS_INLINE void vec_store_low_bytes(int8_t *to, vec value) {
    words bytes = words_mask((words){_mm256_castps_si256(value.low), _mm256_castps_si256(value.high)}, 0xFF);
    __m256i shorts = _mm256_packus_epi32(bytes.low, bytes.high);
    __m128i fours = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128((__m128i *)to, _mm_shuffle_epi32(fours, _MM_SHUFFLE(3, 1, 2, 0)));
}
