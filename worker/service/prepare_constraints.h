/* Prepares a job's output constraints: tools, reasoning, formats, bans and stop strings. */
#pragma once

#include "grammar/grammar.h"
#include "service/prepare.h"

/* Before the template runs: gives it the tools, and earlier calls as it expects them. */
void constraints_prepare_messages(struct request *request, const struct preparer *preparer);

/* Decides whether the answer begins with reasoning, and opens that at the end of the prompt if it is forced.
 * `from_user` is NULL for a raw prompt. */
bool constraints_resolve_thinking(struct request *request, const struct preparer *preparer,
                                  struct buffer *prompt, struct buffer *from_user, struct error *error);

/* Fails if the template has left tools or calls out of the prompt. */
bool constraints_check_prompt(const struct request *request, const struct preparer *preparer,
                              const struct buffer *prompt, struct error *error);

/* Once the prompt is tokens: fills the job's bans, the order of its stop strings, and the rest of its
 * constraints but the grammar, whose source it leaves in the request's format. */
bool constraints_resolve_answer(struct request *request, const struct preparer *preparer,
                                struct error *error);

/* Gives the job its grammar, which can take tenths of a second. A tool whose schema cannot be enforced is
 * named: in the error if it is strict, and else in a warning. */
bool constraints_compile_grammar(struct request *request, const struct preparer *preparer,
                                 struct grammar_cache *cache, struct error *error);
