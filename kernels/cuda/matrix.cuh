/* How weights lie in device memory.
 *
 * A 16-bit matrix is row-major. A quantized one is repacked at load, as Marlin does it, so that a lane gets
 * its part of four tensor-core steps with one load, and a shift and a mask make a pair of operands:
 *
 *     a segment      64 columns of a row: the words of lane 0, then those of lanes 1, 2 and 3
 *     a lane's words its pairs in order. Lane t has columns 2t and 2t + 1 of every 8
 *     a word         two pairs of 8 bits or four of 4: first columns in its low half, second in its high
 *
 * Integer matrices then have the same segment of 16 rows end to end. FP8 keeps each row together, so that
 * cuBLASLt can read it, with inputs whose columns are in the same order. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int SEGMENT = 64;     /* a quantized row is padded with zeros to whole ones */
constexpr int SLICE = 32;       /* columns that always share a scale */
constexpr int MMA_OUTPUTS = 16; /* rows of a matrix in one tensor-core step */
constexpr int GATED_RUN = 8; /* a gated matrix has this many rows of the gate, then the same of up, in turn */
/* FP8 elements are decoded this much too small, and their scales are this much too large. That saves float16
 * an instruction, and keeps its scales out of the subnormals. */
constexpr float FP8_SCALE_FACTOR = 256;

/* A matrix as a kernel takes it. Its rows, or each half's, are padded with zeros to a multiple of 16. */
struct matrix_view {
    const uint8_t *data;
    const uint16_t *scales;  /* operands [groups, rows], or NULL if it is not quantized */
    const uint8_t *zeros;    /* [groups, rows], or NULL */
    const float *row_scales; /* unrounded, for FP8 with one scale a row; else NULL */
    const int32_t *columns;  /* as in struct quantization */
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
    bool is_expert;
    struct gemm_plan
        *gemm_state[2]; /* with f32 sums and with 16-bit ones; shared by the matrices of one shape */

    matrix_view *loras; /* on the device: each adapter's `a`, and then each one's `b`; NULL for none */
    int most_rank;      /* the rows of the largest `a` */
};

SHARED_FUNCTION constexpr bool dtype_is_quantized(dtype type) {
    return type == DTYPE_I8 || type == DTYPE_FP8 || type == DTYPE_U4;
}

SHARED_FUNCTION constexpr int element_bits(dtype type) {
    return type == DTYPE_U4 ? 4 : (dtype_is_quantized(type) ? 8 : 16);
}

/* The bytes that `count` elements of a matrix take. */
SHARED_FUNCTION constexpr size_t matrix_bytes(dtype type, size_t count) {
    return count * element_bits(type) / 8;
}

/* Where a row of the gate is stored. The same row of up is GATED_RUN further on. */
SHARED_FUNCTION int matrix_gate_row(int row) {
    return row / GATED_RUN * 2 * GATED_RUN + row % GATED_RUN;
}

/* `type` is the matrix's, for a caller that has it as a constant. */
DEVICE_FUNCTION const uint8_t *matrix_segment(const matrix_view &matrix, dtype type, unsigned row,
                                              unsigned segment) {
    unsigned together = type == DTYPE_I8 || type == DTYPE_U4 ? MMA_OUTPUTS : 1;
    return matrix.data + (size_t)(row - row % together) * matrix.row_bytes +
           (segment * together + row % together) * (unsigned)matrix_bytes(type, SEGMENT);
}

struct packed_place {
    const uint32_t *word;
    int shift;
};

/* Of the pair that starts at an even column of a quantized matrix. */
DEVICE_FUNCTION packed_place matrix_pair_place(const matrix_view &matrix, dtype type, unsigned row,
                                               unsigned column) {
    unsigned word_pairs = 16 / element_bits(type);
    unsigned pair = column % 8 / 2 * (SEGMENT / 8) + column % SEGMENT / 8;
    return {(const uint32_t *)matrix_segment(matrix, type, row, column / SEGMENT) + pair / word_pairs,
            (int)(pair % word_pairs) * element_bits(type)};
}

/* Where an element's scale and zero are. */
DEVICE_FUNCTION size_t matrix_group_place(const matrix_view &matrix, int row, unsigned column) {
    return (size_t)(column / (unsigned)matrix.group) * matrix.rows + row;
}

/* Calls action<OPERAND, TYPE>() with the GPU's operand type and a matrix's type. */
template <class Action> void with_types(const gpu *gpu, dtype type, Action action) {
    auto with_operand = [&]<dtype OPERAND>() {
        switch (type) {
        case DTYPE_I8:
            return action.template operator()<OPERAND, DTYPE_I8>();
        case DTYPE_FP8:
            return action.template operator()<OPERAND, DTYPE_FP8>();
        case DTYPE_U4:
            return action.template operator()<OPERAND, DTYPE_U4>();
        default:
            return action.template operator()<OPERAND, OPERAND>();
        }
    };
    if (gpu->operand == DTYPE_BF16) {
        with_operand.template operator()<DTYPE_BF16>();
    } else {
        with_operand.template operator()<DTYPE_F16>();
    }
}
