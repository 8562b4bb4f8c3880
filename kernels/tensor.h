/* Weights in host memory, in any format of weight_format.h. */
#pragma once

#include "kernels/weight_format.h"

/* An element of a quantized matrix stands for (element - zero) * scale. Each run of `group` columns of a row
 * has one scale and one zero. `group` is a multiple of 32, or the whole row; the last run may be short.
 *
 * A format with a block_layout needs none of this. It may have one more scale for each whole row. Its
 * `row_stride` is whole blocks, of which a row may leave the last unfilled. */
struct quantization {
    int group;
    const float *scales;    /* [rows, groups] */
    const uint8_t *zeros;   /* [rows, groups], up to 16, if the format has_zeros; otherwise NULL */
    const int32_t *columns; /* column c multiplies input columns[c]; NULL for c itself. Only with zeros */
};

/* A piece is a run of a matrix's parts that are alike. See enum weight_kind. */
enum {
    MOST_PIECES = 4,
    PIECE_ROWS = 32
};

/* A matrix in host memory, or a slice of one. `data` may have any alignment. */
struct tensor {
    const void *data;
    enum dtype dtype;
    int rows;
    int columns;
    size_t row_stride; /* in elements */
    struct quantization quantization;
};

/* Rows that follow one another without gaps. */
struct tensor tensor_dense(const void *data, enum dtype dtype, int rows, int columns);

/* How many of `quantization.scales` a row has. */
int tensor_groups(const struct tensor *tensor);

/* `count` rows from `first` on, with their scales and zeros. */
struct tensor tensor_slice_rows(const struct tensor *tensor, int first, int count);

/* out [columns] = the values that a row stands for, in the inputs' order. */
void tensor_read_row(float *out, const struct tensor *tensor, int row);

/* Whether neither is quantized, or both are in one way: the same type, group and order of columns. */
bool tensors_are_alike(const struct tensor *left, const struct tensor *right);

/* How many of them, from the first on, are like the first. */
int tensors_count_alike(const struct tensor *tensors, int count);

/* For checks: makes a block of random bytes valid, with scales that are all within a few powers of two. */
void block_tame(uint8_t *block, enum dtype dtype);
