/* The vector layer for any processor, and the contract of the other layers: each gives these bits, lane for
 * lane, when denormals are flushed. Pointers may have any alignment. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/scalar_math.h"

enum {
    TILE_ROWS = 2,      /* the most rows whose sums fit in registers */
    WIDE_TILE_ROWS = 0, /* the most that fit with two vectors of sums each */
    DOT_PHASES = 2,     /* how many vec_dot calls take in a pair */
    BYTE_TILE_ROWS = 2, /* the most rows in a matmul of integers, up to TILE_ROWS */
    PART_LIMIT = 0,     /* see words_dot_small */
    BYTE_DOT_BIAS = 0   /* what words_dot takes from each unsigned byte: 0 or BYTE_BIAS, as suits it */
};

/* The compiler maps these to whatever registers the baseline instruction set has. */
typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t signed_words __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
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

/* The body of a function that applies one of C's operators to each lane of `left` and `right`. */
#define LANEWISE(OPERATOR) return left OPERATOR right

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
    return (vec)((words)value << MATH_MANTISSA_BITS);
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

static inline vec vec_load_operands(const operand *from) {
    return vec_load(from);
}

/* A pair's odd element is the first phase, and its even element the second. */
static inline factor factor_of_pairs(const bf16_pair *pairs, int phase) {
    words both;
    memcpy(&both, pairs, sizeof both);
    return (vec)(phase == 0 ? both & 0xFFFF0000U : both << 16);
}

/* 16 pairs of e4m3 numbers, each divided by FP8_SHRINK. */
static inline factor factor_of_fp8(const uint8_t *pairs, int phase) {
    EACH_LANE(math_from_fp8(pairs[2 * i + 1 - phase]) / FP8_SHRINK);
}

/* The inverse of factor_of_pairs, given every phase. */
static inline void factor_store_pairs(bf16_pair *to, const factor *phases) {
    words both = (words)phases[0] | (words)phases[1] >> 16;
    memcpy(to, &both, sizeof both);
}

/* Two operands, as the same pair in every lane. */
static inline factor factor_of_operands(const operand *two, int phase) {
    return vec_all(two[1 - phase]);
}

/* A fused multiply-add for each element of the phase. Not every x86 has one, but doubles round alike:
 * the product is exact, and a double has more than twice the digits of either term of the sum. */
static inline vec vec_dot(vec sum, factor left, factor right) {
#ifdef __aarch64__
    return vec_fma(left, right, sum);
#else
    vec_wide product = __builtin_convertvector(left, vec_wide) * __builtin_convertvector(right, vec_wide);
    sum = __builtin_convertvector(product + __builtin_convertvector(sum, vec_wide), vec);
    /* Without this, gcc 12 drops the rounding to float between two calls. */
    __asm__("" : "+m"(sum));
    return sum;
#endif
}

/* Words are 32-bit integers, which wrap. */

static inline words words_all(uint32_t value) {
    return value + (words){0};
}

static inline words words_load(const void *from) {
    words value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline words words_add(words left, words right) {
    return left + right;
}

static inline words words_mask(words value, uint32_t mask) {
    return value & mask;
}

static inline words words_shift_left(words value, int bits) {
    return value << bits;
}

static inline words words_shift_right(words value, int bits) {
    return value >> bits;
}

/* Adds each lane's four bytes, less BYTE_DOT_BIAS, times `four`, of which none is -128. */
static inline words words_dot(words sum, words bytes, const int8_t *four) {
    for (int i = 0; i < 4; i++) {
        sum += ((bytes >> 8 * i) & 0xFF) * (uint32_t)four[i];
    }
    return sum;
}

/* The same for bytes of up to 127, from which nothing is taken. Unless PART_LIMIT is 0, it keeps a
 * lane's sum in two halves: that part starts as 0, and takes steps while their largest bytes add up to no
 * more than the limit. */
static inline words words_dot_small(words sum, words bytes, const int8_t *four) {
    return words_dot(sum, bytes, four);
}

/* Adds what a result of words_dot_small stands for. */
static inline words words_add_part(words sum, words part) {
    return words_add(sum, part);
}

static inline words words_or(words left, words right) {
    return left | right;
}

/* Each byte, of up to 15, becomes that entry of the table. */
static inline words words_look_up(words indices, const uint8_t *table) {
    uint8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    VECTORISED
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = table[bytes[i]];
    }
    return words_load(bytes);
}

/* A signed byte for each lane. */
static inline words words_load_bytes(const void *from) {
    words result = {0};
    for (int i = 0; i < LANES; i++) {
        result[i] = (uint32_t)(int32_t)((const int8_t *)from)[i];
    }
    return result;
}

/* Subnormals count. */
static inline vec vec_load_f16(const void *from) {
    EACH_LANE(math_from_f16(decode_half(from, i)));
}

static inline vec vec_of_bits(words bits) {
    return (vec)bits;
}

/* The words are signed. */
static inline vec vec_of_integers(words integers) {
    return __builtin_convertvector((signed_words)integers, vec);
}

/* The lowest byte of each lane's bits. */
static inline void vec_store_low_bytes(int8_t *to, vec value) {
    for (int i = 0; i < LANES; i++) {
        to[i] = (int8_t)math_bits(value[i]);
    }
}
