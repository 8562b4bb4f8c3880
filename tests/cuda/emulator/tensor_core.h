/* How tensor cores sum, after Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores" (arXiv
 * 2512.07004). A block of exact products and the sum so far are aligned to the largest exponent among them,
 * each is truncated, and so is their total. Nothing rounds to the nearest. */
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/cuda.h"
#include "kernels/scalar_math.h"

namespace twin {

struct tensor_core {
    int block_terms;
    int aligned_bits; /* that a term keeps below the largest exponent */
    int total_bits;   /* of the total's mantissa */
    float smallest_normal;
};

inline tensor_core tensor_core_of(int capability, dtype type) {
    bool is_hopper = capability >= 9;
    if (type == DTYPE_FP8) {
        return {is_hopper ? 32 : 16, 13, 13, 0x1p-6F};
    }
    return {is_hopper ? 16 : 8, is_hopper ? 25 : 24, 23, type == DTYPE_BF16 ? 0x1p-126F : 0x1p-14F};
}

struct factor {
    float value;
    float
        power; /* 2 to its exponent, or 0 for zero. A product is not normalized: its power is its factors' */
};

inline factor factor_of(const tensor_core &core, float value) {
    float power = std::max(math_from_bits(math_bits(value) & 0x7F800000), core.smallest_normal);
    return {value, value == 0 ? 0 : power};
}

constexpr int SUMS = 8; /* are worked out side by side */

struct factors {
    float values[SUMS];
    float powers[SUMS];

    void set(int index, factor given) {
        values[index] = given.value;
        powers[index] = given.power;
    }
};

/* sums[i] += the sum over one block of a[k] * b[k][i]. Terms under 2^-125 are lost. */
inline void add_block(const tensor_core &core, float (&sums)[SUMS], const factor *a, const factors *b) {
    using floats = float __attribute__((vector_size(SUMS / 2 * sizeof(float))));
    using ints = int32_t __attribute__((vector_size(sizeof(floats))));
    for (int first = 0; first < SUMS; first += SUMS / 2) {
        auto load = [&](const float *from) {
            return floats{from[first], from[first + 1], from[first + 2], from[first + 3]};
        };
        floats before = load(sums);
        floats top = (floats)((ints)before & 0x7F800000);
        top = top > 0x1p-100F ? top : 0x1p-100F;
        floats plain = before;
        for (int k = 0; k < core.block_terms; k++) {
            floats power = a[k].power * load(b[k].powers);
            top = power > top ? power : top;
            plain += a[k].value * load(b[k].values);
        }
        floats scale = (float)(1 << core.aligned_bits) / top;
        ints halves[2] = {__builtin_convertvector(before * scale, ints)}; /* one would overflow */
        for (int k = 0; k < core.block_terms; k += 2) {
            halves[0] += __builtin_convertvector(a[k].value * load(b[k].values) * scale, ints);
            halves[1] += __builtin_convertvector(a[k + 1].value * load(b[k + 1].values) * scale, ints);
        }
        for (int i = 0; i < SUMS / 2; i++) {
            uint64_t exact = __builtin_bit_cast(uint64_t, (double)halves[0][i] + halves[1][i]);
            float total = (float)__builtin_bit_cast(double, exact &UINT64_MAX << (52 - core.total_bits));
            sums[first + i] = std::isfinite(plain[i]) ? total / scale[i] : plain[i];
        }
    }
}

} // namespace twin
