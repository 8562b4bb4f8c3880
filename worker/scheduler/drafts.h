/* Speculative decoding: rows for drafted tokens ride along in a step, and those that the model then samples
 * are kept.
 *
 * A row's logits do not depend on how it came to be in a batch, and each token is sampled as it always is, so
 * drafts change nothing but the speed. */
#pragma once

#include "scheduler/plan.h"

struct speculation {
    int most_tokens; /* in a sequence's draft, up to MAX_DRAFT_TOKENS; 0 is off */
    float free_rows; /* what a step costs before its first row, in rows */
    const struct proposer *proposer;
};

/* Adds to the plan's chunks the drafted rows that are likelier to save time than to cost it. */
void drafts_add(struct plan *plan, const struct speculation *speculation, const struct step_limits *limits,
                struct block_pool *pool);
