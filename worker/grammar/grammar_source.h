/* From a grammar's source, as grammar.h describes it, to rules. */
#pragma once

#include <jansson.h>

#include "grammar/rules.h"

/* Token ids are below `token_count`. Free `rules` either way. */
bool grammar_source_compile(struct rules *rules, const json_t *source, int token_count, struct error *error);
