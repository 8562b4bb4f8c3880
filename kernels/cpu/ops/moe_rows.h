/* MoE's work on each row: choosing its experts, and adding up their outputs. */
#pragma once

#include "kernels/cpu/moe.h"
#include "kernels/cpu/vector/vec_math.h"

enum {
    COMBINE_AHEAD = 8 * LANES
};

/* The compiler vectorises the rule's loops over the experts. */
static void choose_experts(const void *task, int row) {
    const struct moe_task *moe = task;
    const struct experts *experts = moe->experts;
    const struct gating gating = experts->gating;
    int first = row * gating.chosen;
    struct gating_scratch scratch = {0};
    gating_choose(moe->routed + first, &scratch, activation_row(moe->scores, row), experts->choice_bias,
                  experts->scales, &gating);
    for (int entry = first; entry < first + gating.chosen; entry++) {
        moe->by_expert->groups[entry] = moe->routed[entry].expert;
    }
}

/* A long prompt's outputs have left the cache by now. */
static void combine_experts(const void *task, int row) {
    const struct moe_task *moe = task;
    int chosen = moe->experts->gating.chosen;
    const struct routed_expert *routed = moe->routed + row * chosen;
    const float *outputs[MAX_CHOSEN_EXPERTS];
    for (int i = 0; i < chosen; i++) {
        outputs[i] = activation_row(&moe->expert_outputs, moe->by_expert->slots[row * chosen + i]);
    }
    float *out = activation_row(moe->out, row);
    for (int first = 0; first < moe->out->width; first += LANES) {
        vec sum = vec_all(0);
        for (int i = 0; i < chosen; i++) {
            prefetch_line(outputs[i] + first + COMBINE_AHEAD);
            sum = vec_add(sum, vec_mul(vec_load(outputs[i] + first), vec_all(routed[i].routing_weight)));
        }
        vec_store(out + first, vec_add(vec_load(out + first), sum));
    }
}
