/* The scores of one job, gathered as its texts finish in any order. */
#pragma once

#include "engine/choice.h"

/* Zeroed at first. */
struct score_buffer {
    float *values; /* [choices][labels] to be freed */
};

/* Notes `scores` [label_count] for the choice. Fails if one is no number. */
bool score_buffer_add(struct score_buffer *buffer, const struct choice *choice, const float *scores,
                      int label_count, struct error *error);

/* The job's one output, once every choice has its scores. It borrows from the buffer. */
struct output score_buffer_output(const struct score_buffer *buffer, const struct job *job, int label_count);
