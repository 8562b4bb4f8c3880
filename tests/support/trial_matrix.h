/* Random matrices of any type, and plain references for matmuls with them. */
#pragma once

#include "tests/support/trial.h"

struct matrix_type {
    enum dtype dtype; /* DTYPE_F32, or a quantized type */
    int group;
    bool shuffled; /* it has an order of columns */
};

struct trial_matrix {
    struct tensor tensor;
    float *values; /* [rows, columns] what its elements stand for, by the input that they multiply */
    bool is_on_gpu;
};

/* A value, and how far from it a back end may be. */
struct estimate {
    double value;
    double error;
};

/* Values of about -1 to 1 times `size`, a power of two. Unquantized ones are exact as operands. */
struct trial_matrix trial_matrix_new(struct trial *trial, struct matrix_type type, int rows, int columns,
                                     float size);
void trial_matrix_free(struct trial_matrix *matrix);

/* Loads the matrix in so many parts, as nearly equal as can be. */
struct weight *trial_matrix_load(struct trial *trial, const struct trial_matrix *matrix,
                                 enum weight_kind kind, int part_count);

/* A row of the matrix times `in`. */
struct estimate trial_matrix_dot(const struct trial_matrix *matrix, int row, const float *in);

/* The epilogue's function, if it has one. */
struct estimate estimate_activated(struct estimate in, enum epilogue epilogue);
struct estimate estimate_matmul(struct estimate left, struct estimate right);
struct estimate estimate_as_operand(const struct trial *trial, struct estimate in);
/* A sum on its way to an operand, before its epilogue: a GPU rounds it, and the CPU does not. */
struct estimate estimate_as_short_sum(const struct trial *trial, struct estimate in);
