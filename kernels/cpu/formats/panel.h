/* What the formats share: the arguments of a matmul kernel, and the loop that packs a quantized panel. */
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
