/* MoE, as a grouped GEMM. Rows are sorted by expert, and the gate and up matmuls of all experts are one loop
 * of the threads, as are the down ones. So an expert's weights are read once, and even one row gives every
 * thread work. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm.h"

struct expert_linear {
    const struct weight *weight;
    const float *bias;
};

struct experts {
    struct gating gating;
    const float *choice_bias;
    const float *scales;
    enum epilogue activation;
    struct gate_clamp clamp;
    struct {
        struct expert_linear up;
        struct expert_linear down;
    } each[];
};

/* One call, as the row functions of ops/moe_rows.h take it. An entry is one row's visit to one expert. */
struct moe_task {
    const struct experts *experts;
    const struct activation *scores;
    struct routed_expert *routed; /* [entry] */
    struct grouping *by_expert;
    struct activation expert_outputs; /* [slot] */
    struct activation *out;
};

/* The memory that every layer's experts work in. A zeroed one is ready. */
struct moe_scratch {
    struct grouping by_expert;
    struct scratch routed;
    struct scratch hidden;
    struct scratch expert_outputs;
};

struct experts *experts_new(struct arena *arena, const struct expert_weights *weights, struct error *error);

/* The `moe` operation of struct backend_ops. */
void moe_run(struct moe_scratch *moe_scratch, struct gemm_state *state, struct step *step,
             struct activation *out, const struct activation *in, const struct activation *scores,
             const struct experts *experts);
void moe_scratch_free(struct moe_scratch *moe_scratch);
