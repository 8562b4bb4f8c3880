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

#include "kernels/cuda/formats.cuh"

constexpr int SEGMENT = 64;  /* a quantized row is padded with zeros to whole ones */
constexpr int SLICE = 32;    /* columns that always share a scale */
constexpr int GATED_RUN = 8; /* a gated matrix has this many rows of the gate, then the same of up, in turn */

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
    struct gemm_plan *plans[2]; /* with f32 sums and with 16-bit ones; shared by the matrices of one shape */

    matrix_view *loras; /* on the device: each adapter's `a`, and then each one's `b`; NULL for none */
    int most_rank;      /* the rows of the largest `a` */
};

/* Where a row of the gate is stored. The same row of up is GATED_RUN further on. */
SHARED_FUNCTION int matrix_gate_row(int row) {
    return row / GATED_RUN * 2 * GATED_RUN + row % GATED_RUN;
}

/* TYPE is the matrix's. */
template <dtype TYPE>
DEVICE_FUNCTION const uint8_t *matrix_segment(const matrix_view &matrix, unsigned row, unsigned segment) {
    unsigned together = packed_format<TYPE>::ROWS_TOGETHER;
    return matrix.data + (size_t)(row - row % together) * matrix.row_bytes +
           (segment * together + row % together) * (SEGMENT * ELEMENT_BITS<TYPE> / 8U);
}

struct packed_place {
    const uint32_t *word;
    int shift;
};

/* Of the pair that starts at an even column of a quantized matrix. */
template <dtype TYPE>
DEVICE_FUNCTION packed_place matrix_pair_place(const matrix_view &matrix, unsigned row, unsigned column) {
    unsigned word_pairs = 16 / ELEMENT_BITS<TYPE>;
    unsigned pair = column % 8 / 2 * (SEGMENT / 8) + column % SEGMENT / 8;
    return {(const uint32_t *)matrix_segment<TYPE>(matrix, row, column / SEGMENT) + pair / word_pairs,
            (int)(pair % word_pairs) * ELEMENT_BITS<TYPE>};
}

/* Where an element's scale and zero are. */
DEVICE_FUNCTION size_t matrix_group_place(const matrix_view &matrix, int row, unsigned column) {
    return (size_t)(column / (unsigned)matrix.group) * matrix.rows + row;
}
