/* Reading the pages of an FP8 or an MLA pool. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops/microkernel.h"
#include "kernels/fp8.h"

/* An FP8 pool's elements widen exactly, but FP8_SHRINK times too small, which attention makes up for in its
 * scale and in its result. */

ALWAYS_INLINE float kv_unit(const struct pool_layer *layer) {
    return layer->shape.fp8 ? FP8_SHRINK : 1;
}

/* Whether a position of a page of keys has an element that is not finite. See struct pool_layer. */
ALWAYS_INLINE bool is_non_finite(const uint8_t *keys, int slot) {
    return keys[2 * slot] == FP8_NAN;
}

/* Four positions at a time: adding 1 carries into the top bit only from seven ones. Unwritten slots may
 * raise a false alarm. */
ALWAYS_INLINE bool may_be_non_finite(const uint8_t *keys) {
    const uint64_t ones = 0x0001000100010001;
    uint64_t carries = 0;
    UNROLLED
    for (size_t i = 0; i < 2 * (size_t)PAGE_POSITIONS; i += sizeof carries) {
        uint64_t pairs;
        memcpy(&pairs, keys + i, sizeof pairs);
        carries |= (pairs & FP8_NAN * ones) + ones;
    }
    return (carries & (FP8_NAN + 1) * ones) != 0;
}

/* For scores that came straight from a page of keys. */
ALWAYS_INLINE void propagate_nan(float *scores, size_t stride, const uint8_t *keys, int rows) {
    if (!may_be_non_finite(keys)) {
        return;
    }
    for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
        for (int row = 0; row < rows && is_non_finite(keys, slot); row++) {
            scores[row * stride + slot] = NAN;
        }
    }
}

ALWAYS_INLINE void widen_page(bf16_pair *out, const uint8_t *page, int head_size) {
    for (int i = 0; i < head_size * PAGE_STEPS; i += LANES) {
        widen_fp8_pairs(out + i, page + 2 * i);
    }
}

ALWAYS_INLINE void widen_keys(bf16_pair *out, const uint8_t *keys, int head_size) {
    widen_page(out, keys, head_size);
    if (!may_be_non_finite(keys)) {
        return;
    }
    for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
        if (is_non_finite(keys, slot)) {
            out[slot] = math_to_bf16(NAN);
        }
    }
}

/* An MLA pool holds only keys, in pairs of elements. Summing values needs pairs of positions, so attention
 * turns each page that it reads into a page of values, once for all the queries that share it. */

/* Two elements of two positions. A page of keys has them position by position, and a page of values element
 * by element. */
typedef uint64_t __attribute__((may_alias)) bf16_square;

ALWAYS_INLINE bf16_square square_transposed(bf16_square square) {
    bf16_square difference = (square ^ square >> 16) & 0xFFFF0000U;
    return square ^ difference ^ difference << 16;
}

/* Each vector's worth of elements is PAGE_STEPS by PAGE_STEPS squares in both kinds of page. */
ALWAYS_INLINE void values_from_keys(bf16_pair *restrict values, const bf16_pair *restrict keys,
                                    int value_size) {
    for (int element = 0; element < value_size; element += LANES) {
        const bf16_square *from = (const bf16_square *)(keys + element * PAGE_STEPS);
        bf16_square *to = (bf16_square *)(values + element * PAGE_STEPS);
        VECTORISED
        for (int step = 0; step < PAGE_STEPS; step++) {
            UNROLLED
            for (int pair = 0; pair < LANES / 2; pair++) {
                to[step * (LANES / 2) + pair] = square_transposed(from[pair * PAGE_STEPS + step]);
            }
        }
    }
}
