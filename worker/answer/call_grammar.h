/* Grammars for calls of tools in a model's own form, as sources for grammar/grammar.h. */
#pragma once

#include <jansson.h>

#include "answer/call_forms.h"
#include "answer/reasoning_forms.h"
#include "tokenizer/tokenizer.h"

/* One call or more. `schemas` has the schema of each tool's arguments, by the tool's name. */
json_t *call_grammar_of_calls(const struct call_form *form, const struct tokenizer *tokenizer,
                              json_t *schemas, bool one_call);

/* Any text in which a parser would find no call. */
json_t *call_grammar_of_free_text(const struct call_form *form, json_t *schemas);

/* All that follows the reasoning, in its form's framing: text, or calls, or unless the constraints forbid it,
 * text and then calls. Takes over both sources, of which one may be NULL. */
json_t *call_grammar_of_answer(const struct constraints *constraints, const struct tokenizer *tokenizer,
                               json_t *text, json_t *calls);

/* Takes over the source of a format, and returns one without the documents, or the matches of a regex, that
 * would pass for calls. */
json_t *call_grammar_unlike_calls(const struct call_form *form, json_t *schemas, json_t *format);
