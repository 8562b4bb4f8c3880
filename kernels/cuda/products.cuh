/* How each shape of matrix is multiplied, for each bucket.
 *
 * cuBLASLt promises nothing about bits from one number of rows to another. So one algorithm at ROW_MULTIPLE
 * rows, the anchor, defines a shape's bits. A bucket gets a faster method only if a probe row comes out of it
 * with those bits in every place of the batch. Otherwise the anchor itself runs, ROW_MULTIPLE rows at a time.
 */
#pragma once

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/layout.cuh"

constexpr int FEW_ROWS = 8;

struct method {
    const blas_problem *problem; /* NULL for multiply_few_rows */
    blas_algorithm algorithm;
    int rows; /* of one call */
};

struct product {
    product *next;
    const weight *example;
    int columns; /* of its sums: padded, and both halves of a gated weight */
    method anchor;
    method *methods; /* by bucket */
    size_t method_capacity;
    bucket planned; /* the largest that has a method */
};

struct products {
    struct gpu *gpu;
    struct blas *blas;
    product *shapes;
    float *gated_sums; /* between a gated product and its activation */
    size_t gated_capacity;
    bool quiet;
};

void products_open(products *products, gpu *gpu);
void products_close(products *products);

/* Sets a matrix's `product`. */
void products_add(products *products, weight *matrix);

/* Chooses methods for every shape that could fill `rows` rows of this width. */
void products_plan(products *products, int width, int rows);

/* sums [rows, columns] = or += in * transposed matrix. It may write on, to a multiple of ROW_MULTIPLE rows.
 */
bool multiply_by_library(products *products, float *sums, const void *in, const weight *matrix, bool add,
                         const method *method, int rows);

/* The whole of matmul, in one kernel. `bias` may be NULL. */
void multiply_few_rows(gpu *gpu, void *out, const void *in, const weight *matrix, const float *bias,
                       epilogue epilogue, int rows);

SHARED_FUNCTION float silu_gate(float gate, float up) {
    return gate / (1 + math_exp(-gate)) * up;
}
