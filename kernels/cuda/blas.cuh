/* cuBLASLt, opened at run time so that the worker starts where it is missing. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int BLAS_MOST_ALGORITHMS = 16;

/* out [rows, outputs] = in [rows, inputs] * transposed weight [outputs, inputs] */
struct blas_shape {
    dtype type;     /* of both factors: an operand type, or DTYPE_FP8 */
    dtype out_type; /* the sums are f32 until they are stored */
    int rows;
    int outputs;
    int inputs;
    int in_stride;
};

struct blas_algorithm {
    uint64_t opaque[8];
};

struct blas;
struct blas_problem; /* a shape, as the library takes it; lasts until blas_close */

/* Both results are to be used only if the GPU has not failed. */
blas *blas_open(gpu *gpu);
blas_problem *blas_describe(blas *blas, blas_shape shape);

size_t blas_version(const blas *blas);
blas_shape blas_shape_of(const blas_problem *problem);

/* Takes NULL. */
void blas_close(blas *blas);

/* Up to `most` of the heuristic's algorithms without split-K, best first. They depend on no timing. */
int blas_suggest(blas *blas, blas_algorithm *algorithms, int most, const blas_problem *problem);

bool blas_accepts(blas *blas, const blas_problem *problem, const blas_algorithm *algorithm);

/* The library may still refuse an algorithm that it accepted, or fail to launch it. That is no failure of the
 * GPU, which the next wait would report. */
bool blas_multiply(blas *blas, void *out, const void *in, const void *weight, bool add,
                   const blas_problem *problem, const blas_algorithm *algorithm);
