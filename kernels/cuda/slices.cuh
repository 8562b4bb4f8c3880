/* A slice of a matrix, on its way from shared memory to the tensor cores.
 *
 * Lane l takes columns 8 (l % 4) to 8 (l % 4) + 7 of row l / 4, of the weights and of the inputs alike. That
 * is not the order that the tensor cores give their terms, but both sides have it, and it is one load. */
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/destination.cuh"

constexpr int LANE_PAIRS = 4;

/* In shared memory. Eight rows of a slice are end to end, so a warp reads them with no conflict; the spare
 * row does the same for copies, which run along a row. */
template <dtype TYPE, int SLICES, int ROWS> struct slices {
    static constexpr int CHUNKS = matrix_bytes(TYPE, SLICE) / sizeof(uint4); /* in a row of a slice */
    using lane_words = neighbours<uint32_t, CHUNKS>;

    uint4 chunks[SLICES][(ROWS + 1) * CHUNKS];

    DEVICE_FUNCTION uint4 *at(int slice, int row, int chunk) {
        return &chunks[slice][row * CHUNKS + chunk];
    }

    DEVICE_FUNCTION lane_words of_lane(int slice, int first_row) {
        return ((const lane_words *)at(slice, first_row, 0))[threadIdx.x % WARP];
    }
};

/* Bits for both halves of a pair. */
constexpr uint32_t BOTH = 0x00010001;

template <dtype OPERAND> struct operand_bits {
    static constexpr bool BF16 = OPERAND == DTYPE_BF16;
    static constexpr uint32_t SIGN = 0x8000 * BOTH;
    static constexpr uint32_t ONE = (BF16 ? 0x3F80 : 0x3C00) * BOTH;
    /* 128 or 1,024: the power of two whose mantissa counts whole numbers. */
    static constexpr uint32_t COUNTER = (BF16 ? 0x4300 : 0x6400) * BOTH;
    /* 2^120 or 2^8, and a shift: what turns e4m3's exponent into the operand's. */
    static constexpr uint32_t FP8_FACTOR = (BF16 ? 0x7B80 : 0x5C00) * BOTH;
    static constexpr int FP8_SHIFT = BF16 ? 4 : 7;
};

/* Pair `index` of a lane's weights, less `zero` and without their scale. Every step is exact. */
template <dtype OPERAND, dtype TYPE, int WORDS>
DEVICE_FUNCTION uint32_t slice_pair(const neighbours<uint32_t, WORDS> &words, int index, uint32_t zero) {
    using bits = operand_bits<OPERAND>;
    uint32_t word = words.items[index * WORDS / LANE_PAIRS];
    if constexpr (TYPE == OPERAND) {
        return word;
    } else if constexpr (TYPE == DTYPE_U4) {
        return multiply_add_pairs<OPERAND>((word >> 4 * index & 0xF * BOTH) | bits::COUNTER, bits::ONE,
                                           zero * BOTH | bits::COUNTER | bits::SIGN);
    } else {
        uint32_t bytes = spread_bytes(word, index % 2);
        uint32_t magnitudes = bytes & 0x7F * BOTH;
        uint32_t signs = bytes & 0x80 * BOTH;
        if constexpr (TYPE == DTYPE_I8) {
            /* The top bit of a byte is worth -128. */
            return multiply_add_pairs<OPERAND>(magnitudes | bits::COUNTER, bits::ONE,
                                               signs | bits::COUNTER | bits::SIGN);
        } else {
            return multiply_add_pairs<OPERAND>(magnitudes << bits::FP8_SHIFT | signs << 8, bits::FP8_FACTOR,
                                               0);
        }
    }
}
