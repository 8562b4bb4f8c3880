/* Log-probabilities as JSON. Each function that appends an entry puts a comma before it, unless the list is
 * empty. */
#pragma once

#include "job/output.h"
#include "tokenizer/tokenizer.h"

/* An entry of OpenAI's `logprobs.content`. */
void logprobs_append_entry(struct buffer *list, struct token_logprob token, const struct token_logprob *top,
                           int top_count, const struct tokenizer *tokenizer);

/* For the piece's one token: such an entry, and one of vLLM's `prompt_logprobs`. */
void logprobs_append_echoed(struct buffer *list, const struct prompt_piece *piece,
                            const struct tokenizer *tokenizer);
void logprobs_append_by_id(struct buffer *list, const struct prompt_piece *piece,
                           const struct tokenizer *tokenizer);
