/* The fastest that a path's dot product can go: what products are measured against. */
#pragma once

#include "kernels/cpu/ops/microkernel.h"

static int64_t peak_flops(int rounds) {
    /* Volatile, so that the compiler can neither merge the chains nor drop them. */
    volatile float opaque = 1;
    bf16_pair pairs[LANES];
    for (int i = 0; i < LANES; i++) {
        pairs[i] = math_bits(opaque);
    }
    factor ones = factor_of_pairs(pairs, 0);
    vec sums[TILE_ROWS * MAX_TILE_VECTORS];
    int chains = TILE_ROWS * tile_vectors(TILE_ROWS);
    UNROLLED
    for (int chain = 0; chain < chains; chain++) {
        sums[chain] = vec_all(opaque);
    }
    for (int round = 0; round < rounds; round++) {
        UNROLLED
        for (int chain = 0; chain < chains; chain++) {
            sums[chain] = vec_dot(sums[chain], ones, ones);
        }
    }
    UNROLLED
    for (int chain = 0; chain < chains; chain++) {
        opaque += vec_sum(sums[chain]);
    }
    int operations_per_pair = 4;
    return (int64_t)rounds * chains * LANES * operations_per_pair / DOT_PHASES;
}
