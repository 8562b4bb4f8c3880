/* The weight formats that keep their scales in their blocks, as GGUF's do, for C and for CUDA C++. Each is a
 * description of where its bits are, so that one decoder, and one kernel of each back end, serves them all:
 *
 *     weight = (code - zero) * scale + offset
 *     scale  = the block's f16 factor * the group's multiplier
 *     offset = the block's other factor * the group's other multiplier
 *
 * A factor or a multiplier that a format lacks is 1. A group is 16 or 32 columns. */
#pragma once

#include <stdbool.h>

#include "kernels/scalar_math.h"

#ifdef __cplusplus
#define FORMAT_CONSTANT constexpr
#else
#define FORMAT_CONSTANT const
#endif

/* An array of small numbers. The first `span` of them are in the lowest bits of `span` bytes, the next `span`
 * in the bits above those, and so on until those bytes are full. */
struct bit_field {
    int start; /* in bytes */
    int bits;  /* 0 if there is no such array */
    int span;
};

enum multiplier_kind {
    MULTIPLIER_NONE,
    MULTIPLIER_INTEGER,  /* the offsets' follow the scales', and are subtracted */
    MULTIPLIER_SIX_BITS, /* likewise, 16 in 12 bytes */
    MULTIPLIER_E8M0,     /* both of these are halved, since FP4's codes are doubled */
    MULTIPLIER_E4M3,
};

struct block_layout {
    struct bit_field low; /* of the codes */
    struct bit_field high;
    int zero;
    int factors; /* 0, 1, or 2 with offsets */
    int factors_start;
    enum multiplier_kind multiplier;
    struct bit_field multiplier_low;
    struct bit_field multiplier_high;
    int multiplier_zero;
    uint8_t table[16]; /* unless it is zeros, the stored bits are an index, and this has the codes */
};

/* Twice each e2m1 number, plus 12. */
#define FP4_CODES                                                                                            \
    { 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0 }
#define IQ4_CODES                                                                                            \
    { 1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241 }

/* clang-format off */
static FORMAT_CONSTANT struct block_layout
    /*               low          high         zero factors multipliers */
    Q4_0_LAYOUT   = {{2, 4, 16},  {0},         8,   1, 0},
    Q4_1_LAYOUT   = {{4, 4, 16},  {0},         0,   2, 0},
    Q5_0_LAYOUT   = {{6, 4, 16},  {2, 1, 1},   16,  1, 0},
    Q5_1_LAYOUT   = {{8, 4, 16},  {4, 1, 1},   0,   2, 0},
    Q8_0_LAYOUT   = {{2, 8, 32},  {0},         128, 1, 0},
    Q2_K_LAYOUT   = {{16, 2, 32}, {0},         0,   2, 80,  MULTIPLIER_INTEGER,  {0, 4, 16}},
    Q3_K_LAYOUT   = {{32, 2, 32}, {0, 1, 32},  4,   1, 108, MULTIPLIER_INTEGER,  {96, 4, 8}, {104, 2, 4}, 32},
    Q4_K_LAYOUT   = {{16, 4, 32}, {0},         0,   2, 0,   MULTIPLIER_SIX_BITS, {4}},
    Q5_K_LAYOUT   = {{48, 4, 32}, {16, 1, 32}, 0,   2, 0,   MULTIPLIER_SIX_BITS, {4}},
    Q6_K_LAYOUT   = {{0, 4, 64},  {128, 2, 32}, 32, 1, 208, MULTIPLIER_INTEGER,  {192, 8, 1}},
    IQ4_NL_LAYOUT = {{2, 4, 16},  {0},         128, 1, 0,   MULTIPLIER_NONE,     {0}, {0}, 0, IQ4_CODES},
    IQ4_XS_LAYOUT = {{8, 4, 16},  {0},         128, 1, 0,   MULTIPLIER_INTEGER,  {4, 4, 1}, {2, 2, 1}, 32,
                     IQ4_CODES},
    MXFP4_LAYOUT  = {{1, 4, 16},  {0},         12,  0, 0,   MULTIPLIER_E8M0,     {0, 8, 1}, {0}, 0, FP4_CODES},
    NVFP4_LAYOUT  = {{4, 4, 8},   {0},         12,  0, 0,   MULTIPLIER_E4M3,     {0, 8, 1}, {0}, 0, FP4_CODES};
/* clang-format on */

/* Where a number of the field starts, in bits from the start of the block. */
SHARED_FUNCTION unsigned bit_field_place(struct bit_field field, unsigned index) {
    unsigned strip = field.span * 8 / field.bits;
    unsigned byte = field.start + index / strip * field.span + index % field.span;
    return 8 * byte + index % strip / field.span * field.bits;
}

SHARED_FUNCTION int bit_field_read(struct bit_field field, const uint8_t *block, int index) {
    if (field.bits == 0) {
        return 0;
    }
    unsigned place = bit_field_place(field, index);
    return block[place / 8] >> place % 8 & ((1 << field.bits) - 1);
}

#ifndef __cplusplus
/* out [count] = neighbours in a field that exists. `count` is a power of two, and divides `first`. */
static inline void bit_field_read_run(uint8_t *out, struct bit_field field, const uint8_t *block, int first,
                                      int count) {
    int together = field.span < count ? field.span : count;
    for (int i = 0; i < count; i += together) {
        unsigned place = bit_field_place(field, first + i);
#pragma GCC unroll 1 /* or it is not vectorised */
        for (int j = 0; j < together; j++) {
            out[i + j] = block[place / 8 + j] >> place % 8 & ((1 << field.bits) - 1);
        }
    }
}
#endif

SHARED_FUNCTION bool block_has_table(const struct block_layout *layout) {
    return layout->table[0] != 0;
}

/* A column's bits as they are stored: its code, the index of its code, or with 8 bits a signed number. */
SHARED_FUNCTION int block_bits(const struct block_layout *layout, const uint8_t *block, int column) {
    return bit_field_read(layout->low, block, column) | bit_field_read(layout->high, block, column)
                                                            << layout->low.bits;
}

/* code - zero. */
SHARED_FUNCTION int block_element(const struct block_layout *layout, int bits) {
    if (layout->low.bits == 8) {
        return (int8_t)bits;
    }
    return (block_has_table(layout) ? layout->table[bits] : bits) - layout->zero;
}

/* Here and below, `term` is 0 for the scale and 1 for the offset. */
SHARED_FUNCTION uint16_t block_factor_bits(const struct block_layout *layout, const uint8_t *block,
                                           int term) {
    const uint8_t *bytes = block + layout->factors_start + 2 * term;
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* A signed number, or the bits of an e8m0 or an e4m3. The formats with integers have 256 columns a block. */
SHARED_FUNCTION int8_t block_multiplier_bits(const struct block_layout *layout, const uint8_t *block,
                                             int group, int term) {
    int value = 0;
    if (layout->multiplier == MULTIPLIER_SIX_BITS) {
        const uint8_t *bytes = block + layout->multiplier_low.start + group % 4;
        value = group < 4 ? bytes[4 * term] & 63 : (bytes[8] >> 4 * term & 15) | bytes[4 * term] >> 6 << 4;
    } else {
        value = bit_field_read(layout->multiplier_low, block, group + 16 * term) |
                bit_field_read(layout->multiplier_high, block, group) << 4;
    }
    return (int8_t)(term == 0 ? value - layout->multiplier_zero : -value);
}

/* The two kinds of NaN give infinity. */
SHARED_FUNCTION float block_multiplier_value(enum multiplier_kind kind, int8_t bits) {
    if (kind == MULTIPLIER_E8M0) {
        return math_from_bits((uint32_t)(uint8_t)bits << MATH_MANTISSA_BITS) * 0.5F;
    }
    if (kind == MULTIPLIER_E4M3) {
        return (uint8_t)bits < 0x7F ? math_from_fp8(bits) * 0.5F : INFINITY;
    }
    return bits;
}

/* A group's scale or offset, which f32 holds exactly. */
SHARED_FUNCTION float block_term(const struct block_layout *layout, const uint8_t *block, int group,
                                 int term) {
    if (term == 1 && layout->factors < 2) {
        return 0;
    }
    float factor = layout->factors > 0 ? math_from_f16(block_factor_bits(layout, block, term)) : 1;
    if (layout->multiplier == MULTIPLIER_NONE) {
        return factor;
    }
    return factor *
           block_multiplier_value(layout->multiplier, block_multiplier_bits(layout, block, group, term));
}
