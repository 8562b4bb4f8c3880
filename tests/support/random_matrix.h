/* Random matrices of any type, and plain references for matmuls with them. */
#pragma once

#include "tests/support/backend_rig.h"

struct matrix_type {
    enum dtype dtype;      /* DTYPE_F32, or a quantized type */
    int group;             /* for a format of blocks, anything but 0 gives each row a scale */
    bool shuffled;         /* it has an order of columns */
    enum dtype first_half; /* unless 0, the first of two parts has this other format of blocks */
};

struct random_matrix {
    struct tensor tensor;
    float *values; /* [rows, columns] what its elements stand for, by the input that they multiply */
    bool is_on_gpu;
    struct tensor first_half; /* stands in for those rows of `tensor`, if it has data */
};

/* A value, and how far from it a back end may be. */
struct estimate {
    double value;
    double error;
};

/* Values of about -1 to 1 times `size`, a power of two. Unquantized ones are exact as operands. */
struct random_matrix random_matrix_new(struct backend_rig *rig, struct matrix_type type, int rows,
                                       int columns, float size);
void random_matrix_free(struct random_matrix *matrix);

/* Loads the matrix in so many parts, as nearly equal as can be. */
struct weight *random_matrix_load(struct backend_rig *rig, const struct random_matrix *matrix,
                                  enum weight_kind kind, int part_count);

/* A row of the matrix times `in`. */
struct estimate random_matrix_dot(const struct random_matrix *matrix, int row, const float *in);

/* The epilogue's function, if it has one. */
struct estimate estimate_activated(struct estimate in, enum epilogue epilogue);
struct estimate estimate_multiply(struct estimate left, struct estimate right);
struct estimate estimate_as_operand(const struct backend_rig *rig, struct estimate in);
/* A sum on its way to an operand, before its epilogue: a GPU rounds it, and the CPU does not. */
struct estimate estimate_as_short_sum(const struct backend_rig *rig, struct estimate in);
