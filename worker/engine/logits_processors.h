/* What a job does to the logits before they are sampled, in the form that a sampler takes: biases, penalties
 * and masks. */
#pragma once

#include "job/job.h"

/* The tokens that biases and penalties touch, kept up to date as an answer grows. */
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

/* The tokens that a job's bans and its min_tokens leave. Its choices share them. It borrows the job. */
struct token_masks {
    const struct job *job;
    int vocabulary_size;
    uint32_t *usual; /* less the tokens that are always banned; NULL if the job has no bans */
    uint32_t *early; /* less those that end an answer too; NULL without min_tokens */
};

void token_masks_init(struct token_masks *masks, const struct job *job, int vocabulary_size);
void token_masks_free(struct token_masks *masks);

/* Whether a ban depends on which tokens the answer has so far. */
bool token_masks_look_back(const struct token_masks *masks);

/* The mask for the token after `sequence`, which is the prompt and the answer so far: `other`, which may be
 * NULL for all, less what is banned there. It may be written to `*scratch`, which is NULL at first, and the
 * caller's to free. */
const uint32_t *token_masks_apply_bans(const struct token_masks *masks, uint32_t **scratch,
                                       const uint32_t *other, const struct tokens *sequence);

/* Whether `mask`, which may be NULL, allows no token. */
bool token_masks_is_empty(const struct token_masks *masks, const uint32_t *mask);
