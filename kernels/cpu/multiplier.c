#include "kernels/cpu/multiplier.h"

struct multiplier multiplier_new(const struct path *path, struct threads *threads) {
    return (struct multiplier){.path = path,
                               .threads = threads,
                               .benches = memory_new(threads_count(threads), sizeof(struct bench))};
}

void multiplier_free(struct multiplier *multiplier) {
    for (int i = 0; i < threads_count(multiplier->threads); i++) {
        free(multiplier->benches[i].copy.memory);
        free(multiplier->benches[i].widened.memory);
        free(multiplier->benches[i].terms.memory);
    }
    free(multiplier->benches);
    free(multiplier->reductions.by_adapter.scratch.memory);
    free(multiplier->reductions.scratch.memory);
}

/* A row whose adapter has no terms for this weight is grouped with those that have no adapter. */
static void group_by_adapter(struct reductions *reductions, const struct step *step,
                             const struct product *product) {
    struct grouping *grouping = &reductions->by_adapter;
    grouping_begin(grouping, product->rows);
    for (int row = 0; row < product->rows; row++) {
        int in_batch = product->in.extent == EXTENT_ROWS ? row : step->batch->output_rows[row];
        int adapter = step->rows[in_batch].adapter;
        grouping->groups[row] = product->weight->adapters[adapter].reduction ? adapter : 0;
    }
    grouping_sort(grouping, 1 + MAX_ADAPTERS, product->rows, 1);
    reductions->adapter_count = 0;
    for (int adapter = 1; adapter <= MAX_ADAPTERS; adapter++) {
        if (grouping_size(grouping, adapter) > 0) {
            reductions->adapters[reductions->adapter_count++] = adapter;
        }
    }
}

static void reduce_rows(struct multiplier *multiplier, const struct product *product) {
    struct reductions *reductions = &multiplier->reductions;
    const struct grouping *grouping = &reductions->by_adapter;
    const struct adapter *adapters = product->weight->adapters;
    int width = 0;
    for (int i = 0; i < reductions->adapter_count; i++) {
        width = MAX(width, adapters[reductions->adapters[i]].reduction->outputs);
    }
    reductions->reduced = scratch_activation(
        &reductions->scratch, activation_shaped(multiplier->path, width, PRECISION_OPERAND), product->rows);
    for (int i = 0; i < reductions->adapter_count; i++) {
        int adapter = reductions->adapters[i];
        int first = grouping->starts[adapter];
        multiplier->products[i] = (struct product){.out = activation_from(reductions->reduced, first),
                                                   .in = product->in,
                                                   .sources = grouping->sources + first,
                                                   .weight = adapters[adapter].reduction,
                                                   .epilogue = EPILOGUE_STORE,
                                                   .rows = grouping_size(grouping, adapter)};
    }
    multiplier->path->multiply(multiplier, multiplier->products, reductions->adapter_count);
}

void multiplier_run(struct multiplier *multiplier, const struct step *step, struct product *product) {
    if (product->weight->adapters) {
        group_by_adapter(&multiplier->reductions, step, product);
        if (multiplier->reductions.adapter_count > 0) {
            reduce_rows(multiplier, product);
            product->reductions = &multiplier->reductions;
        }
    }
    multiplier->path->multiply(multiplier, product, 1);
}
