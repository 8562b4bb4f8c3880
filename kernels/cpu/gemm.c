#include "kernels/cpu/gemm.h"

#include <string.h>

_Static_assert(1 + MAX_ADAPTERS <= MAX_GROUPS, "adapters are grouped too");

void grouping_begin(struct grouping *grouping, int entries) {
    grouping->groups = scratch_take(&grouping->scratch, 3 * sizeof(int32_t) * entries);
    grouping->slots = grouping->groups + entries;
    grouping->sources = grouping->slots + entries;
}

void grouping_sort(struct grouping *grouping, int group_count, int rows, int entries_per_row) {
    int entries = rows * entries_per_row;
    int32_t *starts = grouping->starts;
    memset(starts, 0, (group_count + 1) * sizeof *starts);
    for (int entry = 0; entry < entries; entry++) {
        grouping->slots[entry] = starts[grouping->groups[entry] + 1]++;
    }
    for (int group = 0; group < group_count; group++) {
        starts[group + 1] += starts[group];
    }
    for (int entry = 0; entry < entries; entry++) {
        grouping->slots[entry] += starts[grouping->groups[entry]];
        grouping->sources[grouping->slots[entry]] = entry / entries_per_row;
    }
}

struct gemm_state gemm_state_new(const struct isa *isa, struct threads *threads) {
    return (struct gemm_state){.isa = isa,
                               .threads = threads,
                               .thread_scratch =
                                   memory_new(threads_count(threads), sizeof(struct gemm_scratch))};
}

void gemm_state_free(struct gemm_state *state) {
    for (int i = 0; i < threads_count(state->threads); i++) {
        free(state->thread_scratch[i].copy.memory);
        free(state->thread_scratch[i].widened.memory);
        free(state->thread_scratch[i].terms.memory);
    }
    free(state->thread_scratch);
    free(state->lora_shrink.by_adapter.scratch.memory);
    free(state->lora_shrink.scratch.memory);
}

/* A row whose adapter has no terms for this weight is grouped with those that have no adapter. */
static void group_by_adapter(struct lora_shrink *shrink, const struct step *step, const struct gemm *gemm) {
    struct grouping *grouping = &shrink->by_adapter;
    grouping_begin(grouping, gemm->rows);
    for (int row = 0; row < gemm->rows; row++) {
        int in_batch = gemm->in.extent == EXTENT_ROWS ? row : step->batch->output_rows[row];
        int adapter = step->rows[in_batch].adapter;
        grouping->groups[row] = gemm->weight->adapters[adapter].lora_a ? adapter : 0;
    }
    grouping_sort(grouping, 1 + MAX_ADAPTERS, gemm->rows, 1);
    shrink->adapter_count = 0;
    for (int adapter = 1; adapter <= MAX_ADAPTERS; adapter++) {
        if (grouping_size(grouping, adapter) > 0) {
            shrink->adapters[shrink->adapter_count++] = adapter;
        }
    }
}

static void shrink_rows(struct gemm_state *state, const struct gemm *gemm) {
    struct lora_shrink *shrink = &state->lora_shrink;
    const struct grouping *grouping = &shrink->by_adapter;
    const struct adapter *adapters = gemm->weight->adapters;
    int width = 0;
    for (int i = 0; i < shrink->adapter_count; i++) {
        width = MAX(width, adapters[shrink->adapters[i]].lora_a->outputs);
    }
    shrink->shrunk = scratch_activation(&shrink->scratch,
                                        activation_shaped(state->isa, width, PRECISION_OPERAND), gemm->rows);
    for (int i = 0; i < shrink->adapter_count; i++) {
        int adapter = shrink->adapters[i];
        int first = grouping->starts[adapter];
        state->gemms[i] = (struct gemm){.out = activation_from(shrink->shrunk, first),
                                        .in = gemm->in,
                                        .sources = grouping->sources + first,
                                        .weight = adapters[adapter].lora_a,
                                        .epilogue = EPILOGUE_STORE,
                                        .rows = grouping_size(grouping, adapter)};
    }
    state->isa->multiply(state, state->gemms, shrink->adapter_count);
}

void gemm_run(struct gemm_state *state, const struct step *step, struct gemm *gemm) {
    if (gemm->weight->adapters) {
        group_by_adapter(&state->lora_shrink, step, gemm);
        if (state->lora_shrink.adapter_count > 0) {
            shrink_rows(state, gemm);
            gemm->lora_shrink = &state->lora_shrink;
        }
    }
    state->isa->multiply(state, gemm, 1);
}
