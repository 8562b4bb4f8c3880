/* MoE, as a grouped GEMM. Rows are sorted by expert, and the gate and up matmuls of all experts are one loop
 * of the threads, as are the down ones. So an expert's weights are read once, and even one row gives every
 * thread work. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm.h"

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
