/* The vector layer for NEON with the dot product extension: four registers to a vector. portable.h has the
 * contract. BFDOT rounds to odd, so products of bf16 are fused multiply-adds of floats. */
#pragma once

#include <arm_neon.h>

#include "kernels/cpu/isa.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 5, /* 20 registers of sums, 4 of pairs, 4 of one phase, a mask and an operand */
    WIDE_TILE_ROWS = 1,
    DOT_PHASES = 2,
    BYTE_TILE_ROWS = 4,
    PART_LIMIT = 0,
    BYTE_DOT_BIAS = BYTE_BIAS,
    QUARTERS = 4,
    QUARTER_LANES = LANES / QUARTERS
};

typedef struct {
    float32x4_t quarters[QUARTERS];
} vec;

typedef struct {
    uint32x4_t quarters[QUARTERS];
} words;

/* Widened already, so that a matmul takes it straight from memory. */
typedef float operand;

typedef vec factor;

/* Returns the vec or words whose quarter `q` is the expression. */
#define EACH_QUARTER(type, expression)                                                                       \
    type result;                                                                                             \
    UNROLLED                                                                                                 \
    for (int q = 0; q < QUARTERS; q++) {                                                                     \
        result.quarters[q] = (expression);                                                                   \
    }                                                                                                        \
    return result

ALWAYS_INLINE words words_all(uint32_t value) {
    EACH_QUARTER(words, vdupq_n_u32(value));
}

ALWAYS_INLINE words words_load(const void *from) {
    EACH_QUARTER(words, vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)from + q * sizeof(uint32x4_t))));
}

ALWAYS_INLINE words words_add(words left, words right) {
    EACH_QUARTER(words, left.quarters[q] + right.quarters[q]);
}

ALWAYS_INLINE words words_mask(words value, uint32_t mask) {
    EACH_QUARTER(words, value.quarters[q] & mask);
}

ALWAYS_INLINE words words_shift_left(words value, int bits) {
    EACH_QUARTER(words, value.quarters[q] << bits);
}

ALWAYS_INLINE words words_shift_right(words value, int bits) {
    EACH_QUARTER(words, value.quarters[q] >> bits);
}

/* SDOT takes signed bytes on both sides. Given its intrinsic, gcc copies the sums between registers. */
ALWAYS_INLINE uint32x4_t quarter_byte_dot(uint32x4_t sum, uint32x4_t bytes, float four) {
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(bytes), "w"(four));
    return sum;
}

ALWAYS_INLINE words words_dot_small(words sum, words bytes, const int8_t *four) {
    /* A float goes straight to a vector register. Unless it is volatile, gcc keeps every one that it has
     * read for the other half of the panel, and runs out of registers. */
    typedef float __attribute__((may_alias, aligned(1))) four_bytes;
    float loaded = *(const volatile four_bytes *)four;
    EACH_QUARTER(words, quarter_byte_dot(sum.quarters[q], bytes.quarters[q], loaded));
}

ALWAYS_INLINE words words_centred(words bytes) {
    EACH_QUARTER(words, bytes.quarters[q] ^ 0x80808080U);
}

ALWAYS_INLINE words words_dot(words sum, words bytes, const int8_t *four) {
    return words_dot_small(sum, words_centred(bytes), four);
}

ALWAYS_INLINE words words_add_part(words sum, words part) {
    return words_add(sum, part);
}

ALWAYS_INLINE words words_or(words left, words right) {
    EACH_QUARTER(words, left.quarters[q] | right.quarters[q]);
}

ALWAYS_INLINE words words_look_up(words indices, const uint8_t *table) {
    EACH_QUARTER(
        words, vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_u32(indices.quarters[q]))));
}

ALWAYS_INLINE words words_load_bytes(const void *from) {
    int8x16_t bytes = vld1q_s8(from);
    const int16x8_t halves[] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
    EACH_QUARTER(words, vreinterpretq_u32_s32(q % 2 ? vmovl_high_s16(halves[q / 2])
                                                    : vmovl_s16(vget_low_s16(halves[q / 2]))));
}

ALWAYS_INLINE vec vec_load_f16(const void *from) {
    EACH_QUARTER(vec,
                 vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)from + q * sizeof(float16x4_t)))));
}

ALWAYS_INLINE words words_of_bits(vec value) {
    EACH_QUARTER(words, vreinterpretq_u32_f32(value.quarters[q]));
}

ALWAYS_INLINE vec vec_of_bits(words bits) {
    EACH_QUARTER(vec, vreinterpretq_f32_u32(bits.quarters[q]));
}

ALWAYS_INLINE vec vec_of_integers(words integers) {
    EACH_QUARTER(vec, vcvtq_f32_s32(vreinterpretq_s32_u32(integers.quarters[q])));
}

ALWAYS_INLINE vec vec_all(float value) {
    EACH_QUARTER(vec, vdupq_n_f32(value));
}

ALWAYS_INLINE vec vec_load(const float *from) {
    return vec_of_bits(words_load(from));
}

/* As bytes, because it stores pairs too. */
ALWAYS_INLINE void vec_store(float *to, vec value) {
    UNROLLED
    for (int q = 0; q < QUARTERS; q++) {
        vst1q_u8((uint8_t *)(to + q * QUARTER_LANES), vreinterpretq_u8_f32(value.quarters[q]));
    }
}

#define LANEWISE(OPERATOR) EACH_QUARTER(vec, left.quarters[q] OPERATOR right.quarters[q])

ALWAYS_INLINE vec vec_fma(vec left, vec right, vec addend) {
    EACH_QUARTER(vec, vfmaq_f32(addend.quarters[q], left.quarters[q], right.quarters[q]));
}

/* FMAX, FMIN and their NM forms all treat NaNs and zeros otherwise than the contract does. */
ALWAYS_INLINE vec vec_max(vec left, vec right) {
    EACH_QUARTER(
        vec, vbslq_f32(vcgtq_f32(left.quarters[q], right.quarters[q]), left.quarters[q], right.quarters[q]));
}

ALWAYS_INLINE vec vec_min(vec left, vec right) {
    EACH_QUARTER(
        vec, vbslq_f32(vcltq_f32(left.quarters[q], right.quarters[q]), left.quarters[q], right.quarters[q]));
}

/* Each lane's bit in a set of lanes. */
ALWAYS_INLINE uint32x4_t quarter_lane_bits(int quarter) {
    return (uint32x4_t){1, 2, 4, 8} << quarter * QUARTER_LANES;
}

ALWAYS_INLINE unsigned vec_less(vec left, vec right) {
    uint32x4_t lanes = vdupq_n_u32(0);
    UNROLLED
    for (int q = 0; q < QUARTERS; q++) {
        lanes |= vcltq_f32(left.quarters[q], right.quarters[q]) & quarter_lane_bits(q);
    }
    return vaddvq_u32(lanes);
}

ALWAYS_INLINE vec vec_select(unsigned lanes, vec chosen, vec other) {
    EACH_QUARTER(vec, vbslq_f32(vtstq_u32(vdupq_n_u32(lanes), quarter_lane_bits(q)), chosen.quarters[q],
                                other.quarters[q]));
}

ALWAYS_INLINE vec vec_shift_to_exponent(vec value) {
    return vec_of_bits(words_shift_left(words_of_bits(value), MATH_MANTISSA_BITS));
}

ALWAYS_INLINE float32x4_t quarter_swap(float32x4_t value, int distance) {
    return distance == 2 ? vextq_f32(value, value, 2) : vrev64q_f32(value);
}

ALWAYS_INLINE vec vec_swap(vec value, int distance) {
    EACH_QUARTER(vec, distance < QUARTER_LANES ? quarter_swap(value.quarters[q], distance)
                                               : value.quarters[q ^ distance / QUARTER_LANES]);
}

ALWAYS_INLINE float vec_first(vec value) {
    return vgetq_lane_f32(value.quarters[0], 0);
}

ALWAYS_INLINE uint32x4_t quarter_round_to_bf16(float32x4_t value) {
    uint32x4_t bits = vreinterpretq_u32_f32(value);
    uint32x4_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    return vornq_u32(rounded, vceqq_f32(value, value)) & 0xFFFF0000U;
}

ALWAYS_INLINE words words_round_to_bf16(vec value) {
    EACH_QUARTER(words, quarter_round_to_bf16(value.quarters[q]));
}

ALWAYS_INLINE void vec_store_operands(operand *to, vec value) {
    vec_store(to, vec_of_bits(words_round_to_bf16(value)));
}

ALWAYS_INLINE vec vec_load_operands(const operand *from) {
    return vec_load(from);
}

ALWAYS_INLINE uint16x8_t low_halves(float32x4_t first, float32x4_t second) {
    return vuzp1q_u16(vreinterpretq_u16_f32(first), vreinterpretq_u16_f32(second));
}

ALWAYS_INLINE void vec_store_low_bytes(int8_t *to, vec value) {
    int8x16_t first = vreinterpretq_s8_u16(low_halves(value.quarters[0], value.quarters[1]));
    int8x16_t second = vreinterpretq_s8_u16(low_halves(value.quarters[2], value.quarters[3]));
    vst1q_s8(to, vuzp1q_s8(first, second));
}

ALWAYS_INLINE factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    words both = words_load(pairs);
    return vec_of_bits(phase == 0 ? words_mask(both, 0xFFFF0000U) : words_shift_left(both, 16));
}

/* Eight pairs. Conversions from f16 never flush its subnormals. */
ALWAYS_INLINE float16x8_t f16_of_fp8(const uint8_t *pairs, int phase) {
    uint16x8_t both = vreinterpretq_u16_u8(vld1q_u8(pairs));
    int16x8_t on_top = vreinterpretq_s16_u16(phase == 0 ? both : both << 8);
    return vreinterpretq_f16_u16(vreinterpretq_u16_s16(on_top >> 1) & vdupq_n_u16(0xBF80));
}

ALWAYS_INLINE factor factor_of_fp8(const uint8_t *pairs, int phase) {
    float16x8_t low = f16_of_fp8(pairs, phase);
    float16x8_t high = f16_of_fp8(pairs + LANES, phase);
    return (vec){{vcvt_f32_f16(vget_low_f16(low)), vcvt_high_f32_f16(low), vcvt_f32_f16(vget_low_f16(high)),
                  vcvt_high_f32_f16(high)}};
}

ALWAYS_INLINE void factor_store_pairs(bf16_pair *to, const factor *phases) {
    words even = words_shift_right(words_of_bits(phases[1]), 16);
    vec_store((float *)to, vec_of_bits(words_add(words_of_bits(phases[0]), even)));
}

ALWAYS_INLINE factor factor_of_operands(const operand *two, int phase) {
    return vec_all(two[1 - phase]);
}

ALWAYS_INLINE vec vec_dot(vec sum, factor left, factor right) {
    return vec_fma(left, right, sum);
}
