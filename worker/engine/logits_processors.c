#include "engine/logits_processors.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/sampling.h"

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

static size_t word_count(const struct token_masks *masks) {
    return howmany(masks->vocabulary_size, 32);
}

static uint32_t *new_mask(const struct token_masks *masks, bool allows_all) {
    uint32_t *mask = memory_new(word_count(masks), sizeof *mask);
    return memset(mask, allows_all ? 0xFF : 0, word_count(masks) * sizeof *mask);
}

static void forbid(const struct token_masks *masks, uint32_t *mask, uint32_t token) {
    if (token < (uint32_t)masks->vocabulary_size) {
        mask[token / 32] &= ~(1U << token % 32);
    }
}

static void forbid_all(const struct token_masks *masks, uint32_t *mask, const struct tokens *tokens) {
    for (size_t i = 0; i < tokens->count; i++) {
        forbid(masks, mask, tokens->ids[i]);
    }
}

static uint32_t *new_usual_mask(const struct token_masks *masks, const struct bans *bans) {
    uint32_t *mask = new_mask(masks, bans->allowed.count == 0);
    for (size_t i = 0; i < bans->allowed.count; i++) {
        mask[bans->allowed.ids[i] / 32] |= 1U << bans->allowed.ids[i] % 32;
    }
    for (size_t i = 0; i < bans->run_count; i++) {
        if (bans->runs[i].tokens.count == 1) {
            forbid_all(masks, mask, &bans->runs[i].tokens);
        }
    }
    return mask;
}

void token_masks_init(struct token_masks *masks, const struct job *job, int vocabulary_size) {
    const struct bans *bans = &job->bans;
    *masks = (struct token_masks){.job = job, .vocabulary_size = vocabulary_size};
    if (bans->allowed.count > 0 || bans->at_start.count > 0 || bans->run_count > 0 || bans->ngram_size > 0) {
        masks->usual = new_usual_mask(masks, bans);
    }
    if (job->stopping.min_tokens > 0) {
        masks->early = new_usual_mask(masks, bans);
        forbid_all(masks, masks->early, &job->stopping.end_tokens);
        forbid_all(masks, masks->early, &job->stopping.stop_tokens);
    }
}

void token_masks_free(struct token_masks *masks) {
    free(masks->usual);
    free(masks->early);
}

bool token_masks_look_back(const struct token_masks *masks) {
    const struct bans *bans = &masks->job->bans;
    bool looks_back = bans->ngram_size > 0;
    for (size_t i = 0; i < bans->run_count; i++) {
        looks_back |= bans->runs[i].tokens.count > 1;
    }
    return looks_back;
}

/* Forbids the last token of `run` [count] if the sequence ends with the others. It has that many. */
static void forbid_ending(const struct token_masks *masks, uint32_t *mask, const struct tokens *sequence,
                          const int32_t *run, size_t count) {
    if (memcmp(sequence->ids + sequence->count - (count - 1), run, (count - 1) * sizeof *run) == 0) {
        forbid(masks, mask, run[count - 1]);
    }
}

const uint32_t *token_masks_apply_bans(const struct token_masks *masks, uint32_t **scratch,
                                       const uint32_t *other, const struct tokens *sequence) {
    if (!masks->usual) {
        return other;
    }
    uint32_t *mask = *scratch = *scratch ? *scratch : new_mask(masks, false);
    for (size_t i = 0; i < word_count(masks); i++) {
        mask[i] = other ? masks->usual[i] & other[i] : masks->usual[i];
    }
    const struct bans *bans = &masks->job->bans;
    size_t answer_length = sequence->count - masks->job->prompt.count;
    if (answer_length == 0) {
        forbid_all(masks, mask, &bans->at_start);
    }
    for (size_t i = 0; i < bans->run_count; i++) {
        const struct tokens *run = &bans->runs[i].tokens;
        size_t visible = bans->runs[i].may_begin_in_prompt ? sequence->count : answer_length;
        if (run->count > 1 && run->count - 1 <= visible) {
            forbid_ending(masks, mask, sequence, run->ids, run->count);
        }
    }
    for (size_t at = 0; bans->ngram_size > 0 && at + bans->ngram_size <= sequence->count; at++) {
        forbid_ending(masks, mask, sequence, sequence->ids + at, bans->ngram_size);
    }
    return mask;
}

bool token_masks_is_empty(const struct token_masks *masks, const uint32_t *mask) {
    int32_t token = 0;
    while (token < masks->vocabulary_size && !sampling_allows(mask, token)) {
        token++;
    }
    return token == masks->vocabulary_size;
}
