/* Incremental detokenization: turns an answer into text a token at a time. All that it appends is valid
 * UTF-8, and adds up to what the tokenizer's own decoder makes of the answer's tokens. One thread at a
 * time. */
#pragma once

#include "tokenizer/tokenizer.h"

struct detokenizer;

/* The answer continues `prompt`, which decides only whether its first token keeps a leading space. */
struct detokenizer *detokenizer_new(const struct tokenizer *tokenizer, const struct tokens *prompt,
                                    bool skip_special_tokens);
void detokenizer_free(struct detokenizer *detokenizer);

/* Appends the text that is final after `token`. Bytes of an unfinished character are kept for later. */
void detokenizer_push(struct detokenizer *detokenizer, struct buffer *out, int32_t token);

/* At the end of the answer: appends what was kept, as U+FFFD where it never became a character. */
void detokenizer_finish(struct detokenizer *detokenizer, struct buffer *out);
