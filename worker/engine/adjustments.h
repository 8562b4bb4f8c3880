/* The tokens whose logits a job's biases and penalties touch, kept up to date as an answer grows.
 * A job with neither has none. */
#pragma once

#include "job/job.h"

struct adjustments {
    struct token_adjustment *items; /* [count] by ascending token */
    size_t count;
    size_t capacity;
    bool counts_outputs;
    bool shared; /* `items` are another's */
};

/* As they are before the first token of an answer. */
void adjustments_init(struct adjustments *adjustments, const struct job *job);

/* A copy that takes no memory until it changes. The original outlives it, and does not change. */
void adjustments_share(struct adjustments *copy, const struct adjustments *original);
void adjustments_free(struct adjustments *adjustments);

void adjustments_count_output(struct adjustments *adjustments, int32_t token);
