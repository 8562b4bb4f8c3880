#include "engine/adjustments.h"

#include <string.h>

#include "base/memory.h"

static int compare_tokens(const void *left, const void *right) {
    return ((const struct token_adjustment *)left)->token - ((const struct token_adjustment *)right)->token;
}

static void insert(struct adjustments *adjustments, size_t index, struct token_adjustment item) {
    adjustments->items =
        memory_grow(adjustments->items, &adjustments->capacity, adjustments->count + 1, sizeof item);
    struct token_adjustment *place = &adjustments->items[index];
    memmove(place + 1, place, (adjustments->count - index) * sizeof item);
    *place = item;
    adjustments->count++;
}

static void sort_and_merge(struct adjustments *adjustments) {
    struct token_adjustment *items = adjustments->items;
    qsort(items, adjustments->count, sizeof *items, compare_tokens);
    size_t last = 0;
    for (size_t i = 1; i < adjustments->count; i++) {
        if (items[i].token == items[last].token) {
            items[last].bias += items[i].bias;
            items[last].in_prompt |= items[i].in_prompt;
        } else {
            items[++last] = items[i];
        }
    }
    adjustments->count = last + 1;
}

void adjustments_init(struct adjustments *adjustments, const struct job *job) {
    const struct sampling *sampling = &job->sampling;
    bool penalizes_prompt = sampling->repetition_penalty != 1;
    *adjustments = (struct adjustments){
        .counts_outputs =
            penalizes_prompt || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0,
    };
    for (size_t i = 0; i < job->bias_count; i++) {
        struct token_adjustment item = {.token = job->biases[i].token, .bias = job->biases[i].bias};
        insert(adjustments, adjustments->count, item);
    }
    for (size_t i = 0; penalizes_prompt && i < job->prompt.count; i++) {
        struct token_adjustment item = {.token = job->prompt.ids[i], .in_prompt = 1};
        insert(adjustments, adjustments->count, item);
    }
    if (adjustments->count > 0) {
        sort_and_merge(adjustments);
    }
}

void adjustments_share(struct adjustments *copy, const struct adjustments *original) {
    *copy = *original;
    copy->shared = original->items != NULL;
}

static void take_own_copy(struct adjustments *adjustments) {
    adjustments->items = memory_copy(adjustments->items, adjustments->count * sizeof *adjustments->items);
    adjustments->capacity = adjustments->count;
    adjustments->shared = false;
}

void adjustments_free(struct adjustments *adjustments) {
    if (!adjustments->shared) {
        free(adjustments->items);
    }
}

/* Where the token is, or would go. */
static size_t find_place(const struct adjustments *adjustments, int32_t token) {
    size_t low = 0;
    size_t high = adjustments->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (adjustments->items[middle].token < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void adjustments_count_output(struct adjustments *adjustments, int32_t token) {
    if (!adjustments->counts_outputs) {
        return;
    }
    if (adjustments->shared) {
        take_own_copy(adjustments);
    }
    size_t index = find_place(adjustments, token);
    if (index == adjustments->count || adjustments->items[index].token != token) {
        insert(adjustments, index, (struct token_adjustment){.token = token});
    }
    adjustments->items[index].output_count++;
}
