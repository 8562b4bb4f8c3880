/* A latent pool holds only keys, in pairs of elements. Blending wants pairs of positions, so attention turns
 * each page that it reads into a page of values, once for all the queries that share it. */
#pragma once

#include "kernels/cpu/layout.h"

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
