/* The scores of one job, gathered as its texts finish in any order. */
#pragma once

#include "engine/choice.h"

/* Zeroed at first. */
struct scorecard {
    float *values; /* [choices][labels] to be freed */
};

/* Notes `scores` [label_count] for the choice. Fails if one is no number. */
bool scorecard_add(struct scorecard *buffer, const struct choice *choice, const float *scores,
                   int label_count, struct error *error);

/* The job's one output, once every choice has its scores. It borrows from the buffer. */
struct output scorecard_output(const struct scorecard *buffer, const struct job *job, int label_count);
