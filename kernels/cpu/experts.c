#include "kernels/cpu/experts.h"

struct experts {
    struct gating gating;
    const float *choice_bias;
    struct {
        const struct weight *gate_up;
        const struct weight *down;
    } each[];
};

struct mixing {
    const struct experts *experts;
    const struct activation *scores;
    struct expert_share *shares; /* [entry] */
    struct grouping *by_expert;
    struct activation answers; /* [slot] */
    struct activation *out;
};

struct experts *experts_new(struct arena *arena, const struct expert_weights *weights, struct error *error) {
    int count = weights->gating.experts;
    struct experts *experts = arena_take(arena, sizeof *experts + count * sizeof *experts->each, error);
    if (!experts) {
        return NULL;
    }
    experts->gating = weights->gating;
    experts->choice_bias = weights->choice_bias ? weights->choice_bias->values : NULL;
    for (int i = 0; i < count; i++) {
        experts->each[i].gate_up = weights->gate_up[i];
        experts->each[i].down = weights->down[i];
    }
    return experts;
}

void mixer_free(struct mixer *mixer) {
    free(mixer->by_expert.scratch.memory);
    free(mixer->shares.memory);
    free(mixer->hidden.memory);
    free(mixer->answers.memory);
}

static void choose_experts(const void *task, int row) {
    const struct mixing *mixing = task;
    const struct gating *gating = &mixing->experts->gating;
    int first = row * gating->chosen;
    struct gating_scratch scratch = {0};
    gating_choose(mixing->shares + first, &scratch, activation_row(mixing->scores, row),
                  mixing->experts->choice_bias, gating);
    for (int entry = first; entry < first + gating->chosen; entry++) {
        mixing->by_expert->groups[entry] = mixing->shares[entry].expert;
    }
}

static void ask_experts(struct multiplier *multiplier, const struct mixing *mixing,
                        const struct activation *in, struct activation hidden) {
    const struct experts *experts = mixing->experts;
    const struct grouping *by_expert = mixing->by_expert;
    int asked[MAX_EXPERTS];
    int count = 0;
    for (int expert = 0; expert < experts->gating.experts; expert++) {
        if (grouping_size(by_expert, expert) > 0) {
            int first = by_expert->starts[expert];
            multiplier->products[count] = (struct product){.out = activation_from(hidden, first),
                                                           .in = *in,
                                                           .sources = by_expert->sources + first,
                                                           .weight = experts->each[expert].gate_up,
                                                           .epilogue = EPILOGUE_SILU_GATE,
                                                           .rows = grouping_size(by_expert, expert)};
            asked[count++] = expert;
        }
    }
    multiplier->path->multiply(multiplier, multiplier->products, count);
    for (int i = 0; i < count; i++) {
        int first = by_expert->starts[asked[i]];
        multiplier->products[i] = (struct product){.out = activation_from(mixing->answers, first),
                                                   .in = activation_from(hidden, first),
                                                   .weight = experts->each[asked[i]].down,
                                                   .epilogue = EPILOGUE_STORE,
                                                   .rows = grouping_size(by_expert, asked[i])};
    }
    multiplier->path->multiply(multiplier, multiplier->products, count);
}

static void add_answers(const void *task, int row) {
    const struct mixing *mixing = task;
    int chosen = mixing->experts->gating.chosen;
    float *out = activation_row(mixing->out, row);
    for (int first = 0; first < mixing->out->width; first += LANES) {
        float sums[LANES] = {0};
        for (int entry = row * chosen; entry < (row + 1) * chosen; entry++) {
            const float *answer = activation_row(&mixing->answers, mixing->by_expert->slots[entry]);
            VECTORISED
            for (int i = 0; i < LANES; i++) {
                sums[i] += answer[first + i] * mixing->shares[entry].share;
            }
        }
        for (int i = 0; i < LANES; i++) {
            out[first + i] += sums[i];
        }
    }
}

void mixer_run(struct mixer *mixer, struct multiplier *multiplier, struct step *step, struct activation *out,
               const struct activation *in, const struct activation *scores, const struct experts *experts) {
    int rows = step_row_count(step, in);
    int entries = rows * experts->gating.chosen;
    struct activation hidden =
        activation_shaped(multiplier->path, experts->each[0].gate_up->outputs, PRECISION_OPERAND);
    struct activation answers = activation_shaped(multiplier->path, out->width, PRECISION_F32);
    struct mixing mixing = {.experts = experts,
                            .scores = scores,
                            .shares = scratch_take(&mixer->shares, entries * sizeof *mixing.shares),
                            .by_expert = &mixer->by_expert,
                            .answers = scratch_activation(&mixer->answers, answers, entries),
                            .out = out};
    grouping_begin(&mixer->by_expert, entries);
    step_each_row(step, choose_experts, &mixing, rows);
    grouping_sort(&mixer->by_expert, experts->gating.experts, rows, experts->gating.chosen);
    ask_experts(multiplier, &mixing, in, scratch_activation(&mixer->hidden, hidden, entries));
    step_each_row(step, add_answers, &mixing, rows);
}
