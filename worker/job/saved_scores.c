#include "job/saved_scores.h"

#include "base/memory.h"

void saved_scores_add(struct saved_scores *scores, int32_t text, float value) {
    scores->items = memory_grow(scores->items, &scores->capacity, scores->count + 1, sizeof *scores->items);
    scores->items[scores->count++] = (struct saved_score){text, value};
}

struct saved_scores saved_scores_copy(const struct saved_scores *scores) {
    struct saved_scores copy = {0};
    for (size_t i = 0; scores && i < scores->count; i++) {
        saved_scores_add(&copy, scores->items[i].text, scores->items[i].value);
    }
    return copy;
}

void saved_scores_free(struct saved_scores *scores) {
    free(scores->items);
    *scores = (struct saved_scores){0};
}
