/* What the model has made of a job's inputs so far, whatever its task. It is saved as the job's progress, so
 * that another worker need not compute it again. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The model's output for one input. */
struct partial_result {
    int input;
    int token_count;     /* of the input */
    const float *values; /* [count] */
    int count;
};

/* Inputs come in any order, each with an entry for every value in turn. A zeroed list is empty. */
struct partial_results {
    struct partial_entry {
        int32_t input;
        float value;
    } * items;
    size_t count;
    size_t capacity;
};

void partial_results_add(struct partial_results *results, const struct partial_result *result);

/* Takes NULL. */
struct partial_results partial_results_copy(const struct partial_results *results);

/* Leaves the list empty and usable. */
void partial_results_free(struct partial_results *results);
