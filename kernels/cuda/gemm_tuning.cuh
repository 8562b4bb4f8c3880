/* Chooses each bucket's method at start, as gemm.cuh describes. */
#pragma once

#include "kernels/cuda/gemm.cuh"

/* Plans the shape's buckets up to `rows` rows. Unless `quiet`, it logs each choice with its time at the debug
 * level, and each slow fallback at the info level. */
void gemm_tune(gemm_state *gemm_state, gemm_plan *shape, int rows);
