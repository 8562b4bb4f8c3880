/* The GEMM microkernel: a few rows of operands times one or two vectors of pairs, summed in registers. Its
 * callers pass `rows` as a constant, through WITH_CONSTANT_ROWS, so that its loops unroll. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/step.h"
#include "kernels/cpu/vector/vec_math.h"

enum {
    MAX_TILE_VECTORS = 2
};

struct tile {
    vec sums[TILE_ROWS][MAX_TILE_VECTORS];
};

/* The right-hand side of a matmul, and what to prefetch at each of its steps. */
struct columns {
    const void *pairs[MAX_TILE_VECTORS];
    size_t stride; /* in pairs, from one step to the next */
    const void *ahead[MAX_TILE_VECTORS];
    size_t ahead_stride;
    bool fp8; /* a constant: the pairs are e4m3, and count as factor_of_fp8 gives them */
};

#define ROWS_CASE(count, function, ...)                                                                      \
    case count:                                                                                              \
        if ((count) <= TILE_ROWS) {                                                                          \
            function(__VA_ARGS__, count);                                                                    \
        }                                                                                                    \
        break

/* Calls function(..., rows), for 1 to TILE_ROWS rows. */
#define WITH_CONSTANT_ROWS(rows, function, ...)                                                              \
    switch (rows) {                                                                                          \
        ROWS_CASE(1, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(2, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(3, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(4, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(5, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(6, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(7, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(8, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(9, function, __VA_ARGS__);                                                                 \
        ROWS_CASE(10, function, __VA_ARGS__);                                                                \
        ROWS_CASE(11, function, __VA_ARGS__);                                                                \
        ROWS_CASE(12, function, __VA_ARGS__);                                                                \
    }

ALWAYS_INLINE int tile_vectors(int rows) {
    return rows <= WIDE_TILE_ROWS ? MAX_TILE_VECTORS : 1;
}

/* Where part `index` starts, when `count` things are cut into `parts` as nearly equal as can be. */
ALWAYS_INLINE int part_start(int count, int parts, int index) {
    return count * index / parts;
}

ALWAYS_INLINE const void *pairs_from(const void *pairs, size_t first, bool fp8) {
    return (const char *)pairs + first * pair_bytes(fp8);
}

/* Widens LANES pairs of e4m3, each divided by FP8_SHRINK. */
ALWAYS_INLINE void widen_fp8_pairs(bf16_pair *out, const uint8_t *pairs) {
    factor phases[DOT_PHASES];
    UNROLLED
    for (int phase = 0; phase < DOT_PHASES; phase++) {
        phases[phase] = factor_of_fp8(pairs, phase);
    }
    factor_store_pairs(out, phases);
}

ALWAYS_INLINE void tile_clear(struct tile *tile, int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            tile->sums[row][vector] = vec_all(0);
        }
    }
}

/* Adds one phase of a pair of each row of `left`, whose rows are `stride` operands apart. */
ALWAYS_INLINE void tile_add_phase(struct tile *tile, const operand *left, size_t stride,
                                  const factor *columns, int phase, int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        factor repeated = factor_of_operands(left + row * stride, phase);
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            tile->sums[row][vector] = vec_dot(tile->sums[row][vector], repeated, columns[vector]);
        }
    }
}

/* Adds `steps` pairs of each row of `left`, whose rows are `stride` operands apart. */
ALWAYS_INLINE void tile_accumulate(struct tile *tile, const operand *left, size_t stride,
                                   const struct columns *right, size_t steps, int rows) {
    for (size_t step = 0; step < steps; step++) {
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            prefetch_line(pairs_from(right->ahead[vector], step * right->ahead_stride, right->fp8));
        }
        UNROLLED
        for (int phase = 0; phase < DOT_PHASES; phase++) {
            factor columns[MAX_TILE_VECTORS];
            UNROLLED
            for (int vector = 0; vector < tile_vectors(rows); vector++) {
                const void *pairs = pairs_from(right->pairs[vector], step * right->stride, right->fp8);
                columns[vector] = right->fp8 ? factor_of_fp8(pairs, phase) : factor_of_pairs(pairs, phase);
            }
            tile_add_phase(tile, left + 2 * step, stride, columns, phase, rows);
        }
    }
}

ALWAYS_INLINE void tile_store(float *out, size_t stride, const struct tile *tile, int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            vec_store(out + row * stride + vector * LANES, tile->sums[row][vector]);
        }
    }
}

/* The fastest that an ISA's dot product can go: what matmuls are measured against. */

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
