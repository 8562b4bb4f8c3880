/* A tile of operands times one panel of bf16 or FP8. */
#pragma once

#include "kernels/cpu/ops/tile.h"

struct panel_work {
    float *sums; /* [rows][PANEL_WIDTH] the result */
    const void *in;
    size_t in_stride;
    const struct weight *weight;
    const char *panel;
    const char *ahead; /* what to prefetch, and how far to move on for each cache line of the panel */
    size_t ahead_bytes;
};

ALWAYS_INLINE void prefetch_weights(const void *line) {
    __builtin_prefetch(line, 0, 2);
}

/* Prefetches for so many bytes of a panel, and returns where to go on from. */
ALWAYS_INLINE const char *prefetch_for(const char *ahead, size_t ahead_bytes, size_t bytes) {
    UNROLLED
    for (size_t line = 0; line < bytes / LINE_BYTES; line++) {
        prefetch_weights(ahead);
        ahead += ahead_bytes;
    }
    return ahead;
}

ALWAYS_INLINE void multiply_bf16_tile(const struct panel_work *work, int rows) {
    const bf16_pair *panel = (const bf16_pair *)work->panel;
    const bf16_pair *ahead = (const bf16_pair *)work->ahead;
    for (int first = 0; first < PANEL_WIDTH; first += tile_vectors(rows) * LANES) {
        struct columns columns = {.pairs = {panel + first, panel + first + LANES},
                                  .stride = PANEL_WIDTH,
                                  .ahead = {ahead + first, ahead + first + LANES},
                                  .ahead_stride = PANEL_VECTORS * work->ahead_bytes / sizeof *ahead};
        struct tile tile;
        tile_clear(&tile, rows);
        tile_accumulate(&tile, work->in, work->in_stride, &columns, work->weight->inputs / 2, rows);
        tile_store(work->sums + first, PANEL_WIDTH, &tile, rows);
    }
}

NEVER_INLINE void multiply_bf16(const struct panel_work *work,
                                int rows){WITH_CONSTANT_ROWS(rows, multiply_bf16_tile, work)}

ALWAYS_INLINE void clear_sums(float *sums, int rows) {
    for (int i = 0; i < rows * PANEL_WIDTH; i += LANES) {
        vec_store(sums + i, vec_all(0));
    }
}

ALWAYS_INLINE void add_scaled(float *sums, vec value, vec scale) {
    vec_store(sums, vec_fma(value, scale, vec_load(sums)));
}

/* `work` is narrowed to one group, and the tile starts at column `first`. */
ALWAYS_INLINE void add_fp8_group(const struct panel_work *work, int first, size_t steps, int rows) {
    const uint8_t *pairs = (const uint8_t *)work->panel + matrix_header_bytes(DTYPE_FP8) + 2 * first;
    struct tile tile;
    tile_clear(&tile, rows);
    for (size_t step = 0; step < steps; step++) {
        prefetch_weights(work->ahead + step * work->ahead_bytes);
        UNROLLED
        for (int phase = 0; phase < DOT_PHASES; phase++) {
            factor columns[MAX_TILE_VECTORS];
            UNROLLED
            for (int vector = 0; vector < tile_vectors(rows); vector++) {
                columns[vector] = factor_of_fp8(pairs + 2 * (step * PANEL_WIDTH + vector * LANES), phase);
            }
            tile_add_phase(&tile, (const operand *)work->in + 2 * step, work->in_stride, columns, phase,
                           rows);
        }
    }
    UNROLLED
    for (int vector = 0; vector < tile_vectors(rows); vector++) {
        int column = first + vector * LANES;
        vec scales = vec_load((const float *)work->panel + column);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            add_scaled(work->sums + row * PANEL_WIDTH + column, tile.sums[row][vector], scales);
        }
    }
}

ALWAYS_INLINE void multiply_fp8_tile(const struct panel_work *work, int rows) {
    const struct weight *weight = work->weight;
    int group_inputs = weight->group_runs * RUN_INPUTS;
    struct panel_work group = *work;
    clear_sums(work->sums, rows);
    for (int input = 0; input < weight->inputs; input += group_inputs) {
        size_t steps = MIN(group_inputs, weight->inputs - input) / 2;
        group.in = (const operand *)work->in + input;
        group.ahead = prefetch_for(group.ahead, group.ahead_bytes, matrix_header_bytes(DTYPE_FP8));
        for (int first = 0; first < PANEL_WIDTH; first += tile_vectors(rows) * LANES) {
            add_fp8_group(&group, first, steps, rows);
        }
        group.ahead += steps * group.ahead_bytes;
        group.panel += matrix_group_bytes(weight);
    }
}

NEVER_INLINE void multiply_fp8(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_fp8_tile, work)
}
