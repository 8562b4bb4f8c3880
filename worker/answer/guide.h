/* Holds one answer to its job's grammar: which tokens may be drawn, and where it may end.
 *
 * Reasoning is free, but cannot end the answer. The grammar starts at a token's boundary, after at most two
 * newlines that follow the reasoning. An end or stop token ends the answer only where the grammar is
 * satisfied, and the answer ends by itself where nothing can follow, whatever min_tokens and ignore_eos say.
 */
#pragma once

#include "job/job.h"
#include "tokenizer/tokenizer.h"

struct guide;

/* The job has a grammar, and outlives the guide. Freeing takes NULL. */
struct guide *guide_new(const struct job *job, const struct tokenizer *tokenizer, int vocabulary_size);
void guide_free(struct guide *guide);

/* In each of these, `phase` is that of the answer's text so far. */

/* The mask for the next token, valid until guide_accept. */
const uint32_t *guide_allowed(struct guide *guide, enum thinking_phase phase);

enum guide_verdict {
    GUIDE_REASONING, /* the token comes before the grammar's text */
    GUIDE_TEXT,
    GUIDE_LAST_TEXT,
    GUIDE_END, /* it is an end or stop token, and no part of the text */
    GUIDE_REFUSED,
    GUIDE_OVERFLOWED, /* the mask had it, but the answer cannot go on: see grammar_explain_overflow */
};

enum guide_verdict guide_accept(struct guide *guide, enum thinking_phase phase, int32_t token);
