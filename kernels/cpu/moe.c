#include "kernels/cpu/moe.h"

static const float *values_of(const struct weight *vector) {
    return vector ? vector->values : NULL;
}

static struct expert_linear linear_of(struct weight *const *matrices, struct weight *const *biases,
                                      int expert) {
    return (struct expert_linear){matrices[expert], biases ? values_of(biases[expert]) : NULL};
}

struct experts *experts_new(struct arena *arena, const struct expert_weights *weights, struct error *error) {
    int count = weights->gating.experts;
    struct experts *experts = arena_take(arena, sizeof *experts + count * sizeof *experts->each, error);
    if (!experts) {
        return NULL;
    }
    *experts = (struct experts){.gating = weights->gating,
                                .choice_bias = values_of(weights->choice_bias),
                                .scales = values_of(weights->scales),
                                .activation = weights->activation,
                                .clamp = weights->clamp};
    for (int i = 0; i < count; i++) {
        experts->each[i].up = linear_of(weights->up, weights->up_biases, i);
        experts->each[i].down = linear_of(weights->down, weights->down_biases, i);
    }
    return experts;
}

void moe_scratch_free(struct moe_scratch *moe_scratch) {
    free(moe_scratch->by_expert.scratch.memory);
    free(moe_scratch->routed.memory);
    free(moe_scratch->hidden.memory);
    free(moe_scratch->expert_outputs.memory);
}

static void run_experts(struct gemm_state *state, const struct moe_task *moe, const struct activation *in,
                        struct activation hidden) {
    const struct experts *experts = moe->experts;
    const struct grouping *by_expert = moe->by_expert;
    int active[MAX_EXPERTS];
    int count = 0;
    for (int expert = 0; expert < experts->gating.experts; expert++) {
        if (grouping_size(by_expert, expert) > 0) {
            int first = by_expert->starts[expert];
            state->gemms[count] = (struct gemm){.out = activation_from(hidden, first),
                                                .in = *in,
                                                .sources = by_expert->sources + first,
                                                .weight = experts->each[expert].up.weight,
                                                .bias = experts->each[expert].up.bias,
                                                .clamp = experts->clamp.limit > 0 ? &experts->clamp : NULL,
                                                .epilogue = experts->activation,
                                                .rows = grouping_size(by_expert, expert)};
            active[count++] = expert;
        }
    }
    state->isa->multiply(state, state->gemms, count);
    for (int i = 0; i < count; i++) {
        int first = by_expert->starts[active[i]];
        state->gemms[i] = (struct gemm){.out = activation_from(moe->expert_outputs, first),
                                        .in = activation_from(hidden, first),
                                        .weight = experts->each[active[i]].down.weight,
                                        .bias = experts->each[active[i]].down.bias,
                                        .epilogue = EPILOGUE_STORE,
                                        .rows = grouping_size(by_expert, active[i])};
    }
    state->isa->multiply(state, state->gemms, count);
}

void moe_run(struct moe_scratch *moe_scratch, struct gemm_state *state, struct step *step,
             struct activation *out, const struct activation *in, const struct activation *scores,
             const struct experts *experts) {
    int rows = step_row_count(step, in);
    int entries = rows * experts->gating.chosen;
    struct activation hidden =
        activation_shaped(state->isa, experts->each[0].up.weight->outputs, PRECISION_OPERAND);
    struct activation expert_outputs = activation_shaped(state->isa, out->width, PRECISION_F32);
    struct moe_task moe = {.experts = experts,
                           .scores = scores,
                           .routed = scratch_take(&moe_scratch->routed, entries * sizeof *moe.routed),
                           .by_expert = &moe_scratch->by_expert,
                           .expert_outputs =
                               scratch_activation(&moe_scratch->expert_outputs, expert_outputs, entries),
                           .out = out};
    grouping_begin(&moe_scratch->by_expert, entries);
    step_each_row(step, state->isa->choose_experts, &moe, rows);
    grouping_sort(&moe_scratch->by_expert, experts->gating.experts, rows, experts->gating.chosen);
    run_experts(state, &moe, in, scratch_activation(&moe_scratch->hidden, hidden, entries));
    step_each_row(step, state->isa->combine_experts, &moe, rows);
}
