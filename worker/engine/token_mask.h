/* Masks over the vocabulary, as a sampler takes them: what a job's bans and its min_tokens leave. */
#pragma once

#include "job/job.h"

/* What the choices of a job share. It borrows the job. */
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
