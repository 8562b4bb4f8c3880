/* Routed experts. Rows are grouped by expert, and all the experts' products of one kind are one loop of the
 * threads, so an expert's weights are read once, and even one row gives every thread work. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/multiplier.h"

/* The memory that every layer's experts work in. A zeroed one is ready. */
struct mixer {
    struct grouping by_expert;
    struct scratch shares;
    struct scratch hidden;
    struct scratch answers;
};

struct experts *experts_new(struct arena *arena, const struct expert_weights *weights, struct error *error);

/* mix_experts of struct backend_ops. */
void mixer_run(struct mixer *mixer, struct multiplier *multiplier, struct step *step, struct activation *out,
               const struct activation *in, const struct activation *scores, const struct experts *experts);
void mixer_free(struct mixer *mixer);
