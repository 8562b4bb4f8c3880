/* Quantized weights as operands: (element - zero) * scale, rounded once. Every kernel gets them here, so a
 * matrix has the same bits whether it is dequantized in registers or expanded for cuBLASLt. */
#pragma once

#include "kernels/cuda/matrix.cuh"

/* Bits for both halves of a pair. */
constexpr uint32_t BOTH = 0x00010001;

/* Bytes 1 and 3 of a word as a pair of operands, whose exponents still have e4m3's bias. */
template <dtype OPERAND> DEVICE_FUNCTION uint32_t fp8_as_operand_bits(uint32_t word) {
    return (word & 0x8000 * BOTH) | (word & 0x7F00 * BOTH) >> (OPERAND == DTYPE_BF16 ? 4 : 1);
}

/* A packed pair, shifted down to the lowest bits of each half, less `zero`. Every step is exact. */
template <dtype OPERAND, dtype TYPE> DEVICE_FUNCTION uint32_t unscaled_pair(uint32_t packed, uint32_t zero) {
    constexpr bool BF16 = OPERAND == DTYPE_BF16;
    constexpr uint32_t ONE = (BF16 ? 0x3F80 : 0x3C00) * BOTH;
    /* 128 or 1,024: the power of two whose mantissa counts whole numbers. */
    constexpr uint32_t COUNTER = (BF16 ? 0x4300 : 0x6400) * BOTH;
    constexpr uint32_t MINUS_COUNTER = COUNTER | 0x8000 * BOTH;
    if constexpr (TYPE == DTYPE_U4) {
        return fma_pairs<OPERAND>((packed & 0xF * BOTH) | COUNTER, ONE, zero * BOTH | MINUS_COUNTER);
    } else if constexpr (TYPE == DTYPE_I8) {
        /* The top bit of a byte is worth -128. */
        return fma_pairs<OPERAND>((packed & 0x7F * BOTH) | COUNTER, ONE,
                                  (packed & 0x80 * BOTH) | MINUS_COUNTER);
    } else if constexpr (BF16) {
        constexpr uint32_t TWO_TO_112 = 0x7780 * BOTH; /* gives it float16's exponent bias */
        return fma_pairs<OPERAND>(fp8_as_operand_bits<OPERAND>(packed << 8), TWO_TO_112, 0);
    } else {
        return fp8_as_operand_bits<OPERAND>(packed << 8);
    }
}

template <dtype OPERAND, dtype TYPE>
DEVICE_FUNCTION uint32_t dequantize_pair(uint32_t packed, uint32_t zero, uint32_t scale) {
    return fma_pairs<OPERAND>(unscaled_pair<OPERAND, TYPE>(packed, zero), scale * BOTH, 0);
}

/* Writes a quantized matrix as a row-major one of operands, [rows, inputs]. */
void dequantize_matrix(gpu *gpu, void *out, const matrix_view *matrix);
