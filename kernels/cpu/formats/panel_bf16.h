/* bf16 weights: a tile of operands times one panel. And what the other formats share. */
#pragma once

#include "kernels/cpu/ops/microkernel.h"

struct panel_work {
    float *sums; /* [rows][PANEL_WIDTH] the result */
    const void *in;
    size_t in_stride;
    int inputs;
    const struct weight *weight;
    const char *panel;
    const bf16_pair *widened; /* from the format's `widen`, or NULL */
    const char *ahead;        /* what to prefetch, and how far to move on for each cache line of the panel */
    size_t ahead_bytes;
};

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

/* `index` is the place of the group's scale and zero in `from`. */
typedef void scale_packer(char *header, int column, const struct quantization *from, size_t index);
/* `count` elements of a row become one column of a run. */
typedef void run_packer(char *run, int column, const char *from, int count, enum dtype dtype);

/* The `pack` of any quantized format. Its last three arguments are constants. */
ALWAYS_INLINE void pack_groups(const struct weight *matrix, int panel, enum dtype dtype,
                               scale_packer *pack_scale, run_packer *pack_run) {
    struct source sources[PANEL_WIDTH];
    for (int column = 0; column < PANEL_WIDTH; column++) {
        sources[column] = matrix_source(matrix, panel, column);
    }
    size_t groups = tensor_groups(matrix->parts);
    for (int run = 0; run < matrix_runs(matrix); run++) {
        char *header = matrix_run_header(matrix, panel, run);
        char *elements = header + matrix_run_offset(matrix, run);
        int group = run / matrix->group_runs;
        bool starts_group = run % matrix->group_runs == 0;
        int first = run * RUN_INPUTS;
        int count = MIN(RUN_INPUTS, matrix->inputs - first);
        for (int column = 0; column < PANEL_WIDTH; column++) {
            const struct tensor *tensor = sources[column].tensor;
            size_t row = sources[column].row;
            if (!tensor) {
                continue;
            }
            if (starts_group) {
                pack_scale(header, column, &tensor->quantization, row * groups + group);
            }
            const char *from =
                (const char *)tensor->data + dtype_bytes(dtype, row * tensor->row_stride + first);
            if (count == RUN_INPUTS) { /* a constant lets its loop unroll */
                pack_run(elements, column, from, RUN_INPUTS, dtype);
            } else {
                pack_run(elements, column, from, count, dtype);
            }
        }
    }
}
