/* The PTX instructions that kernels/cuda/primitives.cuh wraps, for a whole warp at once, as the PTX manual
 * defines them. The emulator runs these, and test_primitives compares a GPU with them. */
#pragma once

#include "tests/cuda/emulator/tensor_core.h"

namespace twin {

constexpr int LANES = 32;

struct mma_fragments {
    uint32_t a[4];
    uint32_t b[2];
    float sums[4];
};

inline float element(dtype operand, const uint32_t *registers, int index) {
    uint16_t bits = registers[index / 2] >> (index % 2 * 16);
    return operand == DTYPE_BF16 ? math_from_bf16(bits) : math_from_f16(bits);
}

inline void mma_sync(int capability, dtype operand, mma_fragments (&lanes)[LANES]) {
    const tensor_core core = tensor_core_of(capability, operand);
    factor a[16][16];
    factors b[16];
    float sums[16][8];
    for (int lane = 0; lane < LANES; lane++) {
        int group = lane >> 2;
        int pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++) {
            bool upper = i < 2 || (i >= 4 && i < 6);
            float value = element(operand, lanes[lane].a, i);
            a[upper ? group : group + 8][pair + (i & 1) + (i < 4 ? 0 : 8)] = factor_of(core, value);
        }
        for (int i = 0; i < 4; i++) {
            b[pair + (i & 1) + (i < 2 ? 0 : 8)].set(group,
                                                    factor_of(core, element(operand, lanes[lane].b, i)));
            sums[i < 2 ? group : group + 8][pair + (i & 1)] = lanes[lane].sums[i];
        }
    }
    for (int row = 0; row < 16; row++) {
        for (int k = 0; k < 16; k += core.block_terms) {
            add_block(core, sums[row], &a[row][k], &b[k]);
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        for (int i = 0; i < 4; i++) {
            lanes[lane].sums[i] = sums[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
        }
    }
}

inline void ldmatrix(uint32_t (&out)[LANES][4], const void *const (&rows)[LANES], bool transposed) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LANES; lane++) {
        memcpy(matrices[lane / 8][lane % 8], rows[lane], sizeof matrices[0][0]);
    }
    for (int lane = 0; lane < LANES; lane++) {
        int row = lane / 4;
        int column = lane % 4 * 2;
        for (int i = 0; i < 4; i++) {
            uint32_t low = transposed ? matrices[i][column][row] : matrices[i][row][column];
            uint32_t high = transposed ? matrices[i][column + 1][row] : matrices[i][row][column + 1];
            out[lane][i] = low | high << 16;
        }
    }
}

inline uint16_t round_to_f16(float value) {
    uint16_t sign = math_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (!(magnitude < 65520)) {
        return std::isnan(value) ? 0x7FFF : sign | 0x7C00;
    }
    int exponent = std::max((int)(math_bits(magnitude) >> MATH_MANTISSA_BITS) - 127, -14);
    float steps = magnitude * math_from_bits((127 + 10 - exponent) << MATH_MANTISSA_BITS);
    return sign | (((exponent + 14) << 10) + (int)rintf(steps));
}

inline uint32_t round_pair(dtype operand, float low, float high) {
    if (operand == DTYPE_BF16) {
        return math_to_bf16(low) | (uint32_t)math_to_bf16(high) << 16;
    }
    return round_to_f16(low) | (uint32_t)round_to_f16(high) << 16;
}

/* It rounds twice, so it stands for the instruction only where the result is exact. */
inline uint32_t fma_pairs(dtype operand, uint32_t a, uint32_t b, uint32_t c) {
    auto half = [&](int i) {
        return element(operand, &a, i) * element(operand, &b, i) + element(operand, &c, i);
    };
    return twin::round_pair(operand, half(0), half(1));
}

inline float fast_exp2(float power) {
    return power < -126 ? 0 : exp2f(power);
}

} // namespace twin
