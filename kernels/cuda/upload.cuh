/* Streams tensors to the device a piece at a time, and converts them there. What is in host memory is needed
 * only during the call. */
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/staging.cuh"

/* Which rows of a matrix a tensor fills: from `first`, of the whole or of one half of a gated one. */
struct row_place {
    int first;
    bool gated;
    int half;
};

/* Zeros, with no scales yet. `rows` includes the padding. */
matrix_view matrix_new(gpu *gpu, dtype type, int rows, int inputs);

/* For whole words. */
void upload_bytes(gpu *gpu, staging *staging, void *to, const void *from, size_t bytes);

/* `stride` is in elements of `type`. Neither side is quantized. */
void upload_tensor(gpu *gpu, staging *staging, void *to, dtype type, size_t stride, const tensor *from);

/* Into a matrix that is not quantized. */
void upload_rows(gpu *gpu, staging *staging, const matrix_view *to, row_place place, int first_column,
                 const tensor *from);

/* Sets a zeroed weight's kind, sizes, data and view. */
void upload_weight(gpu *gpu, staging *staging, weight *weight, weight_kind kind, const tensor *parts,
                   int part_count);
