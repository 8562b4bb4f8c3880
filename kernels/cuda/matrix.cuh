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
 * cuBLASLt can read it, with inputs whose columns are in the same order.
 *
 * Bits above the fourth are in a plane of their own, with a word for each lane's part of a segment: two bits
 * for each pair, in each half. With one such bit, two segments share the word, and the first has the even
 * bits. */
#pragma once

#include "kernels/cuda/formats.cuh"

constexpr int SEGMENT = 64;  /* a quantized row is padded with zeros to whole ones */
constexpr int SLICE = 32;    /* columns that one ldmatrix of inputs covers */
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

    /* Only if it had a block_layout: */
    const uint16_t *offsets; /* like `scales`, or NULL */
    const uint4 *high;       /* [rows / 16][segments, or pairs of them][16], or NULL */
    struct decoding decoding;

    /* If its parts differ in format, it has only its sizes, a quantized piece's type, and these: */
    const matrix_view *pieces; /* on the host */
    int piece_count;
};

/* Calls action(piece, its first row) for each piece, or else for the whole. */
template <class Action> void matrix_each_piece(const matrix_view &matrix, Action action) {
    for (int i = 0, first = 0; i < MAX(matrix.piece_count, 1); i++) {
        const matrix_view &piece = matrix.pieces ? matrix.pieces[i] : matrix;
        action(piece, first);
        first += piece.rows;
    }
}

struct weight {
    weight *next;
    weight_kind kind;
    int outputs; /* a vector's length */
    int inputs;  /* of one head */
    void *data;
    matrix_view view;
    matrix_view pieces[MOST_PIECES];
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
    int index; /* among its pairs */
};

/* Of the pair that starts at an even column of a quantized matrix. */
template <dtype TYPE>
DEVICE_FUNCTION packed_place matrix_pair_place(const matrix_view &matrix, unsigned row, unsigned column) {
    unsigned word_pairs = 16 / ELEMENT_BITS<TYPE>;
    unsigned pair = column % 8 / 2 * (SEGMENT / 8) + column % SEGMENT / 8;
    return {(const uint32_t *)matrix_segment<TYPE>(matrix, row, column / SEGMENT) + pair / word_pairs,
            (int)(pair % word_pairs)};
}

/* Of 16 rows in the plane of high bits. */
SHARED_FUNCTION unsigned matrix_high_chunks(const matrix_view &matrix) {
    return (howmany((unsigned)matrix.inputs, SEGMENT) * matrix.decoding.high_bits + 1) / 2 * MMA_OUTPUTS;
}

DEVICE_FUNCTION const uint4 *matrix_high_segment(const matrix_view &matrix, unsigned row, unsigned segment) {
    return matrix.high + (size_t)(row / MMA_OUTPUTS) * matrix_high_chunks(matrix) +
           segment * matrix.decoding.high_bits / 2 * MMA_OUTPUTS + row % MMA_OUTPUTS;
}

/* The lowest bit of a segment's first pair in its word of that plane. */
DEVICE_FUNCTION unsigned first_high_bit(const decoding &decoding, unsigned segment) {
    return segment * decoding.high_bits % 2;
}

/* Takes a pair's bits from a word that has been shifted down to its first_high_bit, for unscaled_pair. */
DEVICE_FUNCTION uint32_t high_of_pair(uint32_t word, int pair, const decoding &decoding) {
    uint32_t mask = ((1 << decoding.high_bits) - 1) * (BOTH << 4);
    return (pair < 2 ? word << (4 - 2 * pair) : word >> (2 * pair - 4)) & mask;
}

DEVICE_FUNCTION const uint32_t *matrix_high_word(const matrix_view &matrix, unsigned row, unsigned column) {
    return (const uint32_t *)matrix_high_segment(matrix, row, column / SEGMENT) + column % 8 / 2;
}

/* Where an element's scale, zero and offset are. */
DEVICE_FUNCTION size_t matrix_group_place(const matrix_view &matrix, int row, unsigned column) {
    return (size_t)(column / (unsigned)matrix.group) * matrix.rows + row;
}

/* The pair that starts at an even column, straight from device memory. */
template <dtype OPERAND, dtype TYPE>
DEVICE_FUNCTION uint32_t matrix_unscaled_pair(const matrix_view &matrix, int row, unsigned column) {
    packed_place place = matrix_pair_place<TYPE>(matrix, row, column);
    uint32_t high = 0;
    if (TYPE == PACKED_PLANES && matrix.high) {
        high = high_of_pair(*matrix_high_word(matrix, row, column) >>
                                first_high_bit(matrix.decoding, column / SEGMENT),
                            column % SEGMENT / 8, matrix.decoding);
    }
    uint32_t zero = HAS_ZEROS<TYPE> ? matrix.zeros[matrix_group_place(matrix, row, column)] : 0;
    return unscaled_pair<OPERAND, TYPE>(*place.word, place.index, high, zero, matrix.decoding);
}

template <dtype TYPE> DEVICE_FUNCTION uint16_t matrix_offset(const matrix_view &matrix, size_t group_place) {
    return HAS_OFFSETS<TYPE> && matrix.offsets ? matrix.offsets[group_place] : 0;
}
