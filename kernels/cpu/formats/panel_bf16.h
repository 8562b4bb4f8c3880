/* bf16 weights: a tile of operands times one panel. */
#pragma once

#include "kernels/cpu/formats/panel.h"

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
        tile_accumulate(&tile, work->in, work->in_stride, &columns, work->inputs / 2, rows);
        tile_store(work->sums + first, PANEL_WIDTH, &tile, rows);
    }
}

NEVER_INLINE void multiply_bf16(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_bf16_tile, work);
}

ALWAYS_INLINE void multiply_narrow_tile(struct panel_work work, int rows) {
    vec sums[TILE_ROWS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        sums[row] = vec_all(0);
    }
    for (size_t step = 0; step < (size_t)work.inputs / 2; step++) {
        prefetch_line(work.ahead + step * work.ahead_bytes);
        UNROLLED
        for (int phase = 0; phase < DOT_PHASES; phase++) {
            factor columns = factor_of_pairs((const bf16_pair *)work.panel + step * LANES, phase);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                const operand *two = (const operand *)work.in + row * work.in_stride + 2 * step;
                sums[row] = vec_dot(sums[row], factor_of_operands(two, phase), columns);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vec_store(work.sums + row * PANEL_WIDTH, sums[row]);
    }
}

/* For a panel of one vector. It fills the first LANES of each row's sums. */
NEVER_INLINE void multiply_narrow(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_narrow_tile, *work)
}

static void pack_bf16(const struct weight *matrix, int panel) {
    matrix_pack_panel(matrix_panel(matrix, panel), matrix, panel);
}

static const struct panel_format PANEL_BF16 = {.pack = pack_bf16, .multiply = multiply_bf16};
