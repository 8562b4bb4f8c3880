/* How weights lie in device memory. */
#pragma once

#include "kernels/cuda/gpu.cuh"

/* A matrix is [padded outputs, inputs], and a gated one is two of those. The padding is zeros. */
struct weight {
    weight *next;
    weight_kind kind;
    int outputs; /* a vector's length */
    int inputs;
    void *data;
    struct product *product; /* shared by the matrices of one shape */
};
