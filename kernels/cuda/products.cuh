/* How each shape of matrix is multiplied, for each bucket.
 *
 * cuBLASLt promises nothing about bits from one number of rows to another. So one algorithm at ROW_MULTIPLE
 * rows, the anchor, defines a shape's bits. A bucket gets a faster method only if a probe row comes out of it
 * with those bits in every place of the batch. Otherwise the anchor itself runs, ROW_MULTIPLE rows at a time.
 *
 * A shape with no anchor takes the product of tiled.cuh in every bucket, as do the matrices that the library
 * cannot read. */
#pragma once

#include "kernels/cuda/adapters.cuh"
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/host_calls.cuh"

constexpr int FEW_ROWS = 8;

struct method {
    const blas_problem *problem; /* NULL for multiply_few_rows */
    blas_algorithm algorithm;
    int rows; /* of one call */
};

struct product {
    product *next;
    const weight *example;
    method anchor;
    method *methods; /* by bucket; NULL if there is no anchor */
    size_t method_capacity;
    bucket planned; /* the largest that has been planned for */
};

struct products {
    struct gpu *gpu;
    struct blas *blas;
    product *shapes;
    bool quiet;

    scratch sums;       /* between a product and its epilogue */
    scratch inputs;     /* reordered, or as FP8 */
    scratch row_scales; /* of FP8 inputs */
    struct adapters adapters;
    struct host_calls host_calls;
};

void products_open(products *products, gpu *gpu);
void products_close(products *products);

/* Sets a matrix's `product`. */
void products_add(products *products, weight *matrix);

/* Prepares for each of `weights`, a list, that could fill `rows` rows of this activation. */
void products_plan(products *products, const weight *weights, const activation *out, int rows);

/* NULL for the tiled product. */
const method *products_method(const weight *matrix, bucket bucket);

/* sums [rows, matrix->view.rows] = or += in * transposed matrix, where `in` has the matrix's type, and
 * neither has scales. It may read and write on, to a multiple of ROW_MULTIPLE rows. */
bool multiply_by_library(products *products, float *sums, const void *in, const weight *matrix, bool add,
                         const method *method, int rows);

/* The whole of matmul, in one kernel that sums as the library does. The matrix is not quantized. */
void multiply_few_rows(gpu *gpu, const destination &out, const void *in, const matrix_view *matrix, int rows);
