/* FP8 weights (W8A16). Elements widen to bf16 exactly: in registers for a few rows, and once in memory for
 * many. Either way each group is summed by itself, and then scaled.
 *
 *     header   f32 scales [PANEL_WIDTH], times FP8_SHRINK
 *     run      elements [16][PANEL_WIDTH][2]
 */
#pragma once

#include "kernels/cpu/formats/panel_bf16.h"
#include "kernels/cpu/scratch.h"

enum {
    FP8_HEADER_BYTES = PANEL_WIDTH * sizeof(float)
};

/* The elements of a whole panel, laid out as an unquantized one. */
static const bf16_pair *widen_fp8_panel(struct scratch *scratch, const struct weight *weight,
                                        const char *panel) {
    bf16_pair *widened = scratch_take(scratch, weight->inputs * sizeof(uint16_t) * PANEL_WIDTH);
    int group_inputs = weight->group_runs * RUN_INPUTS;
    bf16_pair *out = widened;
    for (int input = 0; input < weight->inputs; input += group_inputs, panel += matrix_group_bytes(weight)) {
        const uint8_t *elements = (const uint8_t *)panel + FP8_HEADER_BYTES;
        int count = MIN(group_inputs, weight->inputs - input) * PANEL_WIDTH;
        for (int i = 0; i < count; i += 2 * LANES, out += LANES) {
            widen_fp8_pairs(out, elements + i);
        }
    }
    return widened;
}

/* `first` is the column of the panel that the tile starts at. */
ALWAYS_INLINE void accumulate_fp8(struct tile *tile, const struct panel_work *work, int first, int rows) {
    const uint8_t *pairs = (const uint8_t *)work->panel + 2 * first;
    for (size_t step = 0; step < (size_t)work->inputs / 2; step++) {
        prefetch_line(work->ahead + step * work->ahead_bytes);
        UNROLLED
        for (int phase = 0; phase < DOT_PHASES; phase++) {
            factor columns[MAX_TILE_VECTORS];
            UNROLLED
            for (int vector = 0; vector < tile_vectors(rows); vector++) {
                columns[vector] = factor_of_fp8(pairs + 2 * (step * PANEL_WIDTH + vector * LANES), phase);
            }
            tile_add_phase(tile, (const operand *)work->in + 2 * step, work->in_stride, columns, phase, rows);
        }
    }
}

ALWAYS_INLINE void multiply_fp8_tile(const struct panel_work *work, int rows) {
    for (int first = 0; first < PANEL_WIDTH; first += tile_vectors(rows) * LANES) {
        struct tile tile;
        tile_clear(&tile, rows);
        accumulate_fp8(&tile, work, first, rows);
        tile_store(work->sums + first, PANEL_WIDTH, &tile, rows);
    }
}

NEVER_INLINE void multiply_fp8_elements(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_fp8_tile, work)
}

/* The group that starts at input `first`, without its scales. */
static void multiply_fp8_group(float *sums, const struct panel_work *work, const char *header, int first,
                               int rows) {
    struct panel_work group = *work;
    group.sums = sums;
    group.in = (const operand *)work->in + first;
    group.inputs = MIN(work->weight->group_runs * RUN_INPUTS, work->inputs - first);
    group.ahead += (header - work->panel) / LINE_BYTES * work->ahead_bytes;
    size_t header_ahead_bytes = FP8_HEADER_BYTES / LINE_BYTES * work->ahead_bytes;
    prefetch_span(group.ahead, header_ahead_bytes);
    group.ahead += header_ahead_bytes;
    if (work->widened) {
        group.panel = (const char *)(work->widened + first / 2 * PANEL_WIDTH);
        group.ahead_bytes = roundup(work->ahead_bytes / 2, 2);
        multiply_bf16(&group, rows);
    } else {
        group.panel = header + FP8_HEADER_BYTES;
        multiply_fp8_elements(&group, rows);
    }
}

static void multiply_fp8(const struct panel_work *work, int rows) {
    const char *header = work->panel;
    for (int first = 0; first < work->inputs; first += work->weight->group_runs * RUN_INPUTS) {
        _Alignas(LINE_BYTES) float unscaled[TILE_ROWS * PANEL_WIDTH];
        multiply_fp8_group(unscaled, work, header, first, rows);
        for (int i = 0; i < rows * PANEL_WIDTH; i += LANES) {
            vec scales = vec_load((const float *)header + i % PANEL_WIDTH);
            vec before = first == 0 ? vec_all(0) : vec_load(work->sums + i);
            vec_store(work->sums + i, vec_fma(vec_load(unscaled + i), scales, before));
        }
        header += matrix_group_bytes(work->weight);
    }
}

static void pack_fp8_scale(char *header, int column, const struct quantization *from, size_t index) {
    ((float *)header)[column] = from->scales[index] * FP8_SHRINK;
}

static inline void pack_fp8_run(char *run, int column, const char *from, int count, enum dtype dtype) {
    UNROLLED
    for (size_t pair = 0; pair < dtype_bytes(dtype, count) / 2; pair++) {
        memcpy(run + 2 * (pair * PANEL_WIDTH + column), from + 2 * pair, 2);
    }
}

static void pack_fp8(const struct weight *matrix, int panel) {
    pack_groups(matrix, panel, DTYPE_FP8, pack_fp8_scale, pack_fp8_run);
}

static void read_fp8_run(float *out, const struct weight *matrix, const char *header, const uint8_t *run,
                         int column, int count) {
    (void)matrix;
    float scale = ((const float *)header)[column] / FP8_SHRINK;
    for (int i = 0; i < count; i++) {
        out[i] = math_from_fp8(run[2 * (i / 2 * PANEL_WIDTH + column) + i % 2]) * scale;
    }
}

static const struct panel_format PANEL_FP8 = {
    .header_bytes = FP8_HEADER_BYTES,
    .run_bytes = PANEL_WIDTH * RUN_INPUTS,
    .pack = pack_fp8,
    .multiply = multiply_fp8,
    .read_run = read_fp8_run,
    .widen = widen_fp8_panel,
};
