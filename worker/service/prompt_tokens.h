/* From a request's messages, text or token ids to its job's prompt. */
#pragma once

#include "service/prepare.h"

/* Leaves the prompt's tokens in the job, cut to truncate_prompt_tokens, and what `echo` repeats in its
 * report. They are not yet checked against the vocabulary, and may not fit the context. */
bool prompt_tokenize(struct request *request, const struct preparer *preparer, int64_t published_ms,
                     struct error *error);

/* Sets the text of the job's report to that of its prompt's tokens, special ones too. */
bool prompt_detokenize(struct request *request, const struct preparer *preparer, struct error *error);
