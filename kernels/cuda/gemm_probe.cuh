/* Tries methods of multiplying one shape, for their bits and their time. */
#pragma once

#include "kernels/cuda/gemm.cuh"

struct gemm_probe {
    struct gemm_state *gemm_state;
    const gemm_plan *shape;
    matrix_view matrix; /* what bits are compared on, of the library's type */
    void *own_matrix;   /* its memory, unless it is the shape's example */
    void *in;           /* equal rows */
    void *sums;
    void *expected; /* one row */
    int *differs;
    uint4 *filler; /* larger than the L2 cache */
    cudaEvent_t events[2];
};

/* For batches of up to `rows` rows. Only times can be asked of a probe that is not `for_bits`. It is to be
 * used only if the GPU has not failed, and closed either way. */
gemm_probe gemm_probe_open(gemm_state *gemm_state, const gemm_plan *shape, int rows, bool for_bits);
void gemm_probe_close(gemm_probe *probe);

/* Makes the first row from this method the expected one, and says whether its other rows are the same. */
bool gemm_probe_expect(const gemm_probe *probe, const method *method, int rows);

/* Whether every row is as expected. False too if the library refuses the method. */
bool gemm_probe_agrees(const gemm_probe *probe, const method *method, int rows);

/* In microseconds, for the shape's example, from a cold cache. Infinite if the library refuses the method. */
float gemm_probe_time(const gemm_probe *probe, const method *method, int rows);
