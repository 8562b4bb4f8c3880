/* Our own GEMM, for any type of matrix and any number of rows, which may each have a matrix of their own (a
 * grouped GEMM, for MoE and LoRA). It sums as weight_tile.cuh says, whatever the size of its tiles. */
#pragma once

#include "kernels/cuda/destination.cuh"

/* The rows that a block takes: for a batch that waits on the weights, for one between, and for one that waits
 * on the tensor cores. */
enum tile_rows {
    FEW_TILE_ROWS = 8,
    SOME_TILE_ROWS = 32,
    MANY_TILE_ROWS = 128,
};

/* Consecutive entries, all for one matrix. */
struct row_tile {
    int32_t matrix;
    int32_t first;
    int32_t count;
};

/* Entries sorted by their matrices, on the device. An entry is the number of a row of the output. */
struct grouping {
    int32_t *tile_count;
    row_tile *tiles;
    int32_t *entries;
};

struct tiled_gemm {
    destination out;
    const uint16_t *in;
    int in_stride;
    matrix_view matrix; /* with `matrices`, it gives only their type and the most rows that one has */
    int rows;           /* the most entries */
    enum tile_rows tile_rows;

    /* Unless `matrices` is NULL, and every row takes `matrix`: */
    const matrix_view *matrices; /* one of no rows is passed over */
    int matrix_count;
    struct grouping grouping;
    int entries_per_input;      /* entry e multiplies row e / entries_per_input of `in` */
    const float *const *biases; /* [matrix_count] on the device, or NULL. A gate's is followed by up's */
    int bias_width;             /* of one without the other */
    gate_clamp clamp;
};

SHARED_FUNCTION int tiles_at_most(int rows, int tile_rows, int matrix_count) {
    return MIN(rows, (rows - 1) / tile_rows + matrix_count);
}

/* Every row takes `matrix`, and `in` is an activation's data. */
static inline tiled_gemm tiled_gemm_dense(const destination &out, const void *in, const matrix_view *matrix,
                                          int rows, tile_rows tile_rows) {
    return {.out = out,
            .in = (const uint16_t *)in,
            .in_stride = padded_width(matrix->heads * matrix->inputs),
            .matrix = *matrix,
            .rows = rows,
            .tile_rows = tile_rows,
            .matrix_count = 1,
            .entries_per_input = 1};
}

/* What suits `rows` rows that are spread over so many matrices. */
tile_rows tiled_gemm_suited_rows(int rows, int matrix_count);

/* It ignores the matrices' `columns`. */
void tiled_gemm_launch(gpu *gpu, const tiled_gemm *gemm);

/* Copies each entry's input to `copy` [rows, in_stride] in its matrix's order of columns, and makes the
 * matmul read that. */
void tiled_gemm_reorder_inputs(gpu *gpu, tiled_gemm *gemm, uint16_t *copy);
