/* Holds one answer to its job's grammar: which tokens may be sampled, and where it may end.
 *
 * Reasoning is free, but cannot end the answer. The grammar starts at a token's boundary, after at most two
 * newlines that follow the reasoning. An end or stop token ends the answer only where the grammar is
 * satisfied, and the answer ends by itself where nothing can follow, whatever min_tokens and ignore_eos say.
 */
#pragma once

#include "job/job.h"
#include "tokenizer/tokenizer.h"

struct output_matcher;

/* The job has a grammar, and outlives the matcher. Freeing takes NULL. */
struct output_matcher *output_matcher_new(const struct job *job, const struct tokenizer *tokenizer,
                                          int vocabulary_size);
void output_matcher_free(struct output_matcher *matcher);

/* In each of these, `phase` is that of the answer's text so far. */

/* The mask for the next token, valid until output_matcher_accept. */
const uint32_t *output_matcher_allowed(struct output_matcher *matcher, enum thinking_phase phase);

enum match_verdict {
    MATCH_REASONING, /* the token comes before the grammar's text */
    MATCH_TEXT,
    MATCH_LAST_TEXT,
    MATCH_END, /* it is an end or stop token, and no part of the text */
    MATCH_REFUSED,
    MATCH_OVERFLOWED, /* the mask had it, but the answer cannot go on: see grammar_explain_overflow */
};

enum match_verdict output_matcher_accept(struct output_matcher *matcher, enum thinking_phase phase,
                                         int32_t token);
