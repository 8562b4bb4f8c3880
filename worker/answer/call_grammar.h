/* Grammars for calls of tools in a model's own form, as sources for grammar/grammar.h. */
#pragma once

#include <jansson.h>

#include "answer/call_forms.h"
#include "tokenizer/tokenizer.h"

/* One call or more. `schemas` has the schema of each tool's arguments, by the tool's name. */
json_t *call_grammar_of_calls(const struct call_form *form, const struct tokenizer *tokenizer,
                              json_t *schemas, bool one_call);

/* Any text in which a parser would find no call, and then perhaps `calls`, which it takes over. */
json_t *call_grammar_after_text(const struct call_form *form, json_t *schemas, json_t *calls);

/* Takes over the source of a format, and returns one without the documents, or the matches of a regex, that
 * would pass for calls. */
json_t *call_grammar_unlike_calls(const struct call_form *form, json_t *schemas, json_t *format);
