/* GEMV: the whole of a matmul of a few rows in one kernel, with the norm before it, for any type of
 * matrix. */
#pragma once

#include "kernels/cuda/norm.cuh"

constexpr int GEMV_ROWS = 8;

struct gemv_arguments {
    destination out;
    const uint16_t *in; /* with a stride of padded_width(matrix.inputs) */
    matrix_view matrix; /* of one head; its `columns` are ignored */
    int rows;
    norm_arguments norm; /* unless there is none, it fills `in` first */
};

/* Whether a block has room for the whole of these rows, as it must to norm them. */
bool gemv_can_norm(const gpu *gpu, const matrix_view *matrix, int rows);

void gemv_launch(gpu *gpu, const gemv_arguments *arguments);
