/* What a job that scores has finished so far, so that another worker need not compute it again. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Texts come in any order, each with one entry for every label in turn. A zeroed list is empty. */
struct saved_scores {
    struct saved_score {
        int32_t text;
        float value;
    } * items;
    size_t count;
    size_t capacity;
};

void saved_scores_add(struct saved_scores *scores, int32_t text, float value);

/* Takes NULL. */
struct saved_scores saved_scores_copy(const struct saved_scores *scores);

/* Leaves the list empty and usable. */
void saved_scores_free(struct saved_scores *scores);
