/* MoE, as two grouped GEMMs. An entry is one row's visit to one of its experts: row * chosen + the expert's
 * place among the row's. */
#pragma once

#include "kernels/cuda/staging.cuh"
#include "kernels/cuda/tiled_gemm.cuh"

/* One of the two matmuls of all of a layer's experts. */
struct expert_matrices {
    matrix_view example;
    const matrix_view *views;   /* on the device */
    bool reordered;             /* some have an order of columns */
    const float *const *biases; /* on the device, or NULL */
    int outputs;
};

struct experts {
    experts *next;
    struct gating gating;
    const float *choice_bias;
    const float *scales;
    epilogue activation;
    gate_clamp clamp;
    expert_matrices up;
    expert_matrices down;
    struct expert_scratch *scratch;
};

/* Shared by all layers. Each has a row for each entry. */
struct expert_scratch {
    scratch routed;
    scratch sorted;
    struct grouping grouping; /* in `sorted` */
    int entries;              /* the most */
    scratch reordered;
    scratch hidden;
    scratch expert_outputs;
};

/* Fills all of `experts` but its link, for batches of up to `rows` rows. */
void experts_prepare(gpu *gpu, staging *staging, experts *experts, expert_scratch *scratch,
                     const expert_weights *weights, int rows);
