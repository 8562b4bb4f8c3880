/* The weight formats on the GPU. A quantized weight becomes the operand (element - zero) * scale, rounded
 * once. Every kernel gets it here, so a matrix has the same bits whether it is dequantized in registers or
 * expanded for cuBLASLt. A format of 4-bit or 8-bit elements needs only a packed_format. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int MMA_OUTPUTS = 16;       /* rows of a matrix in one tensor-core step */
constexpr uint32_t BOTH = 0x00010001; /* repeats bits in both halves of a pair */

template <dtype TYPE>
constexpr int ELEMENT_BITS = 8 * WEIGHT_FORMATS[TYPE].block_bytes / WEIGHT_FORMATS[TYPE].block_size;
template <dtype TYPE> constexpr bool HAS_ZEROS = WEIGHT_FORMATS[TYPE].has_zeros;

/* A quantized format also has unscaled_pair<OPERAND>(packed, zero): the pair in the lowest bits of each half
 * of `packed`, less `zero`, as operands that are SCALE_FACTOR times too small. It is exact. */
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

template <dtype OPERAND, dtype TYPE>
DEVICE_FUNCTION uint32_t dequantize_pair(uint32_t packed, uint32_t zero, uint32_t scale) {
    return fma_pairs<OPERAND>(packed_format<TYPE>::template unscaled_pair<OPERAND>(packed, zero),
                              scale * BOTH, 0);
}

/* Calls action<OPERAND, TYPE>() with the GPU's operand type and a matrix's format. TYPE is OPERAND for a
 * matrix that is not quantized. */
template <size_t ROW = 0, class Action> void with_types(const gpu *gpu, dtype type, Action action) {
    if constexpr (ROW == COUNT_OF(WEIGHT_FORMATS)) {
        with_operand(gpu, [&]<dtype OPERAND>() { action.template operator()<OPERAND, OPERAND>(); });
    } else if constexpr (!WEIGHT_FORMATS[ROW].is_quantized || ROW >= DTYPE_Q4_0) {
        with_types<ROW + 1>(gpu, type, action);
    } else if (type == ROW) {
        with_operand(gpu, [&]<dtype OPERAND>() { action.template operator()<OPERAND, (dtype)ROW>(); });
    } else {
        with_types<ROW + 1>(gpu, type, action);
    }
}
