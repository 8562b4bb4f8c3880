#include "engine/token_mask.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/sampling.h"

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
