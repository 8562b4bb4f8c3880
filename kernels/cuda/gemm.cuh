/* GEMM dispatch: how each shape of matrix is multiplied, for each bucket: by a kernel of ours or by cuBLASLt.
 *
 * Our kernels all give the same bits. cuBLASLt promises nothing about bits from one number of rows to
 * another. So one of its algorithms at ROW_MULTIPLE rows, the reference, defines a shape's bits: one that
 * agrees with our kernels, if any does. A bucket gets the fastest method from which a probe row comes out
 * with those bits in every place of the batch. With none, the reference itself runs, ROW_MULTIPLE rows at a
 * time. Timing never decides which algorithm is the reference, so it changes no answer.
 *
 * A shape with no reference takes our kernels in every bucket. The log calls the reference the anchor. */
#pragma once

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/lora.cuh"
#include "kernels/cuda/operations.cuh"

enum method_kind {
    METHOD_GEMV,
    METHOD_TILES,
    METHOD_LIBRARY,
};

struct method {
    method_kind kind;
    int rows; /* of a tile, or of one call of the library */
    const blas_problem *problem;
    blas_algorithm algorithm;
};

struct gemm_plan {
    gemm_plan *next;
    const weight *example;
    /* cuBLASLt takes FP8 with one scale a row as it is. Any other quantized matrix is dequantized first. */
    dtype library_type;
    dtype sums_type;
    method *methods; /* by bucket */
    size_t method_capacity;
    bucket planned; /* the largest that has been planned for */
};

struct gemm_state {
    struct gpu *gpu;
    struct blas *blas;
    gemm_plan *shapes;
    bool quiet;

    scratch sums;        /* between a matmul and its epilogue */
    scratch inputs;      /* reordered, or as FP8 */
    scratch row_scales;  /* of FP8 inputs */
    scratch dequantized; /* one matrix */
    struct lora lora;
    struct host_calls host_calls;
};

void gemm_open(gemm_state *state, gpu *gpu);
void gemm_close(gemm_state *state);

/* Prepares for each of `weights`, a list, that could fill `rows` rows of this activation. */
void gemm_prepare(gemm_state *state, weight *weights, const activation *out, int rows);

/* Whether a matmul's sums go to memory in 16 bits, where they do. */
static inline bool has_short_sums(const weight *matrix, const activation *out) {
    return matrix->kind == WEIGHT_GATED || out->precision == PRECISION_EITHER;
}

method gemm_method(const weight *matrix, const activation *out, bucket bucket);

/* Of a matrix of the shape in its library_type, and whether the GPU can afford a second one. */
size_t gemm_copy_bytes(const gemm_plan *shape);
bool gemm_can_copy(const gemm_state *state, const gemm_plan *shape);

/* What the library is asked for. */
blas_shape gemm_library_shape(const gemm_plan *shape, int rows);

/* out = in * transposed matrix, whose `columns` are ignored. For the library, `in` has the shape's
 * library_type, `out` has its sums_type and is only stored or added to, and both may be used on to a multiple
 * of ROW_MULTIPLE rows. False if the library refuses. */
bool gemm_multiply(gemm_state *state, const method *method, const destination &out, const void *in,
                   const matrix_view *matrix, int rows);

/* Plans the shape's buckets up to `rows` rows. Unless `quiet`, it logs each choice with its time at the debug
 * level, and each slow fallback at the info level. */
void gemm_tune(gemm_state *state, gemm_plan *shape, int rows);
