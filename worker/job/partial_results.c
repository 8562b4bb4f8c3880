#include "job/partial_results.h"

#include "base/memory.h"

void partial_results_add(struct partial_results *results, const struct partial_result *result) {
    results->items = memory_grow(results->items, &results->capacity, results->count + result->count,
                                 sizeof *results->items);
    for (int i = 0; i < result->count; i++) {
        results->items[results->count++] = (struct partial_entry){result->input, result->values[i]};
    }
}

struct partial_results partial_results_copy(const struct partial_results *results) {
    size_t count = results ? results->count : 0;
    return (struct partial_results){
        count > 0 ? memory_copy(results->items, count * sizeof *results->items) : NULL, count, count};
}

void partial_results_free(struct partial_results *results) {
    free(results->items);
    *results = (struct partial_results){0};
}
