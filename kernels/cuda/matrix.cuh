/* How weights lie in device memory. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int SLICE = 32;    /* columns that always share a scale; a quantized row is padded to whole ones */
constexpr int GATED_RUN = 8; /* a gated matrix has this many rows of the gate, then the same of up, in turn */

/* A matrix as a kernel takes it. Its rows, or each half's, are padded with zeros to a multiple of 16.
 * A word of DTYPE_U4 has its four even columns in its low half, and the odd ones in its high half. */
struct matrix_view {
    const uint8_t *data;
    const float *scales;    /* [groups, rows], or NULL if it is not quantized */
    const uint8_t *zeros;   /* [groups, rows], or NULL */
    const int32_t *columns; /* as in struct quantization */
    dtype type;
    int heads; /* 1 but for WEIGHT_HEADS */
    int rows;  /* of one head, with the padding, and both halves of a gated matrix */
    int inputs;
    int row_bytes;
    int group;
};

struct weight {
    weight *next;
    weight_kind kind;
    int outputs; /* a vector's length */
    int inputs;  /* of one head */
    void *data;
    matrix_view view;
    struct product *product; /* shared by the matrices of one shape; NULL if cuBLASLt never takes this one */

    matrix_view *low_ranks; /* on the device: each adapter's `a`, and then each one's `b`; NULL for none */
    int most_rank;          /* the rows of the largest `a` */
};

SHARED_FUNCTION bool dtype_is_quantized(dtype type) {
    return type == DTYPE_I8 || type == DTYPE_FP8 || type == DTYPE_U4;
}

/* The bytes that `count` elements of a matrix take. */
SHARED_FUNCTION constexpr size_t matrix_bytes(dtype type, size_t count) {
    return type == DTYPE_U4 ? count / 2 : (type == DTYPE_I8 || type == DTYPE_FP8 ? count : 2 * count);
}

/* Where a row of the gate is stored. The same row of up is GATED_RUN further on. */
SHARED_FUNCTION int matrix_gate_row(int row) {
    return row / GATED_RUN * 2 * GATED_RUN + row % GATED_RUN;
}

/* Of a WEIGHT_MATRIX of any type but DTYPE_U4. */
DEVICE_FUNCTION float matrix_element(const matrix_view &matrix, int row, int column) {
    const uint8_t *bytes = matrix.data + (size_t)row * matrix.row_bytes;
    if (!matrix.scales) {
        uint16_t bits = ((const uint16_t *)bytes)[column];
        return matrix.type == DTYPE_BF16 ? math_from_bf16(bits) : math_from_f16(bits);
    }
    float value = matrix.type == DTYPE_I8 ? (float)(int8_t)bytes[column] : math_from_fp8(bytes[column]);
    return value * matrix.scales[(size_t)(column / matrix.group) * matrix.rows + row];
}
