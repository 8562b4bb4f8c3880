/* The weight formats on the GPU. A quantized weight becomes the operand (element - zero) * scale + offset,
 * rounded once. Every kernel gets it here, so a matrix has the same bits whether it is dequantized in
 * registers or expanded for cuBLASLt.
 *
 * Kernels are compiled for each packed_format. A format with a block_layout is repacked as the one that
 * carries its elements, with a scale, and perhaps an offset, for each group. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int MMA_OUTPUTS = 16;       /* rows of a matrix in one tensor-core step */
constexpr uint32_t BOTH = 0x00010001; /* repeats bits in both halves of a pair */

/* Each of these stands for all the formats that are repacked as it is. */
constexpr dtype PACKED_NIBBLES = DTYPE_Q4_1;   /* 4 bits, in groups of 32 */
constexpr dtype PACKED_PLANES = DTYPE_Q6_K;    /* 4 bits, and up to 2 more in a plane of their own */
constexpr dtype PACKED_INDICES = DTYPE_IQ4_NL; /* 4 bits, which pick a signed byte from a table */

constexpr dtype packed_type(dtype type) {
    const block_layout *layout = WEIGHT_FORMATS[type].layout;
    if (type < DTYPE_Q4_0) {
        return type;
    }
    if (layout->low.bits == 8) {
        return DTYPE_I8;
    }
    if (layout->table[0] != 0) {
        return PACKED_INDICES;
    }
    return layout->high.bits == 0 && WEIGHT_FORMATS[type].group == 32 ? PACKED_NIBBLES : PACKED_PLANES;
}

/* What the elements of a matrix that had a block_layout mean. */
struct decoding {
    uint32_t table[4];
    uint32_t zero;
    uint32_t high_bits;
};

template <dtype TYPE>
constexpr bool FROM_BLOCKS = TYPE == PACKED_NIBBLES || TYPE == PACKED_PLANES || TYPE == PACKED_INDICES;
/* Without those in a plane of their own. */
template <dtype TYPE>
constexpr int ELEMENT_BITS =
    FROM_BLOCKS<TYPE> ? 4 : 8 * WEIGHT_FORMATS[TYPE].block_bytes / WEIGHT_FORMATS[TYPE].block_size;
template <dtype TYPE> constexpr bool HAS_OFFSETS = TYPE == PACKED_NIBBLES || TYPE == PACKED_PLANES;
/* The columns that always share a scale. */
template <dtype TYPE> constexpr int SCALE_SLICE = TYPE == PACKED_PLANES || TYPE == PACKED_INDICES ? 16 : 32;
template <dtype TYPE> constexpr bool HAS_ZEROS = WEIGHT_FORMATS[TYPE].has_zeros;

/* One without a block_layout also has unscaled_pair<OPERAND>(packed, zero): the pair in the lowest bits of
 * each half of `packed`, less `zero`, as operands that are SCALE_FACTOR times too small. It is exact. */
template <dtype TYPE> struct packed_format {
    static constexpr int ROWS_TOGETHER = 1; /* whose segments are interleaved; see matrix.cuh */
};

struct integer_format {
    static constexpr int ROWS_TOGETHER = MMA_OUTPUTS;
    static constexpr float SCALE_FACTOR = 1;

    template <dtype OPERAND> static constexpr uint32_t ONE = (OPERAND == DTYPE_BF16 ? 0x3F80 : 0x3C00) * BOTH;
    /* 128 or 1,024: the power of two whose last bit is worth 1, so that its mantissa holds an integer. */
    template <dtype OPERAND>
    static constexpr uint32_t BASE = (OPERAND == DTYPE_BF16 ? 0x4300 : 0x6400) * BOTH;
    template <dtype OPERAND> static constexpr uint32_t MINUS_BASE = BASE<OPERAND> | 0x8000 * BOTH;
};

template <> struct packed_format<DTYPE_U4> : integer_format {
    template <dtype OPERAND> static DEVICE_FUNCTION uint32_t unscaled_pair(uint32_t packed, uint32_t zero) {
        return fma_pairs<OPERAND>((packed & 0xF * BOTH) | BASE<OPERAND>, ONE<OPERAND>,
                                  zero * BOTH | MINUS_BASE<OPERAND>);
    }
};

template <> struct packed_format<DTYPE_I8> : integer_format {
    /* The top bit of a byte is worth -128. */
    template <dtype OPERAND> static DEVICE_FUNCTION uint32_t unscaled_pair(uint32_t packed, uint32_t) {
        return fma_pairs<OPERAND>((packed & 0x7F * BOTH) | BASE<OPERAND>, ONE<OPERAND>,
                                  (packed & 0x80 * BOTH) | MINUS_BASE<OPERAND>);
    }
};

template <> struct packed_format<PACKED_NIBBLES> : integer_format {};
template <> struct packed_format<PACKED_PLANES> : integer_format {};
template <> struct packed_format<PACKED_INDICES> : integer_format {};

/* Bytes 1 and 3 of a word as a pair of operands, whose exponents still have e4m3's bias. */
template <dtype OPERAND> DEVICE_FUNCTION uint32_t fp8_as_operand_bits(uint32_t word) {
    return (word & 0x8000 * BOTH) | (word & 0x7F00 * BOTH) >> (OPERAND == DTYPE_BF16 ? 4 : 1);
}

template <> struct packed_format<DTYPE_FP8> {
    static constexpr int ROWS_TOGETHER = 1;
    /* This saves float16 an instruction, and keeps its scales out of the subnormals. */
    static constexpr float SCALE_FACTOR = 256;

    template <dtype OPERAND> static DEVICE_FUNCTION uint32_t unscaled_pair(uint32_t packed, uint32_t) {
        constexpr uint32_t TWO_TO_112 = 0x7780 * BOTH; /* gives bf16 the exponent bias of float16 */
        uint32_t bits = fp8_as_operand_bits<OPERAND>(packed << 8);
        return OPERAND == DTYPE_BF16 ? fma_pairs<OPERAND>(bits, TWO_TO_112, 0) : bits;
    }
};

/* The entries that the four lowest nibbles pick. */
DEVICE_FUNCTION uint32_t look_up_bytes(const uint32_t (&table)[4], uint32_t nibbles) {
    return permute_bytes(permute_bytes(table[0], table[1], nibbles & 0x7777),
                         permute_bytes(table[2], table[3], nibbles & 0x7777),
                         (nibbles >> 1 & 0x4444) | 0x3210);
}

/* Pair `index` of a word. `high` has the pair's other bits in bits 4 and 5 of each half, and `zero` is its
 * group's. Each is used only by the formats that have it. */
template <dtype OPERAND, dtype TYPE>
DEVICE_FUNCTION uint32_t unscaled_pair(uint32_t word, int index, uint32_t high, uint32_t zero,
                                       const decoding &decoding) {
    uint32_t packed = word >> index * ELEMENT_BITS<TYPE>;
    if constexpr (TYPE == PACKED_INDICES) {
        uint32_t bytes = permute_bytes(look_up_bytes(decoding.table, word),
                                       look_up_bytes(decoding.table, word >> 16), 0x4400 + 0x1111 * index);
        return packed_format<DTYPE_I8>::unscaled_pair<OPERAND>(bytes, 0);
    } else if constexpr (HAS_OFFSETS<TYPE>) {
        uint32_t top = integer_format::BASE<OPERAND> | (TYPE == PACKED_PLANES ? high : 0);
        return fma_pairs<OPERAND>((packed & 0xF * BOTH) | top, integer_format::ONE<OPERAND>,
                                  decoding.zero * BOTH | integer_format::MINUS_BASE<OPERAND>);
    } else {
        return packed_format<TYPE>::template unscaled_pair<OPERAND>(packed, zero);
    }
}

template <dtype OPERAND> DEVICE_FUNCTION uint32_t scale_pair(uint32_t pair, uint32_t scale, uint32_t offset) {
    return fma_pairs<OPERAND>(pair, scale * BOTH, offset * BOTH);
}

/* Calls action<OPERAND, TYPE>() with the GPU's operand type and a matrix_view's type. TYPE is OPERAND for a
 * matrix that is not quantized. */
template <size_t ROW = 0, class Action> void with_types(const gpu *gpu, dtype type, Action action) {
    if constexpr (ROW == COUNT_OF(WEIGHT_FORMATS)) {
        with_operand(gpu, [&]<dtype OPERAND>() { action.template operator()<OPERAND, OPERAND>(); });
    } else if constexpr (!WEIGHT_FORMATS[ROW].is_quantized || packed_type((dtype)ROW) != ROW) {
        with_types<ROW + 1>(gpu, type, action);
    } else if (type == ROW) {
        with_operand(gpu, [&]<dtype OPERAND>() { action.template operator()<OPERAND, (dtype)ROW>(); });
    } else {
        with_types<ROW + 1>(gpu, type, action);
    }
}
