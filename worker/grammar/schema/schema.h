/* Compiles JSON Schemas to rules. One compiler serves all the schemas of a grammar, so they share rules.
 *
 * Each header of this folder includes only those after it: containers.h, notation.h, scalars.h, logic.h,
 * terms.h. */
#pragma once

#include <jansson.h>

#include "grammar/rules.h"

struct schema_compiler;

/* How documents differ from JSON, as grammar.h describes it. A zeroed one is JSON's own. */
struct notation {
    bool python;
    bool sorts_keys;
    const char *bare_key; /* regexes */
    const char *bare_string;

    /* Rules, or NO_TEXT. All but the first are of the outermost object. */
    int32_t quote;
    int32_t braces[2];
    int32_t comma;
    int32_t before_key;
    int32_t infix;
    int32_t string_infix;
    int32_t after_value;
};

struct schema_compiler *schema_compiler_new(struct rules *rules, const struct notation *notation);
void schema_compiler_free(struct schema_compiler *compiler);

/* The rule for a value that fits `schema`, with no whitespace around it. `schema` is not changed. */
int32_t schema_compile(struct schema_compiler *compiler, json_t *schema);

/* For a grammar that matches nothing. Sets an error if a limit of the compiler may be the cause. */
void schema_explain_emptiness(struct schema_compiler *compiler);

static inline struct word schema_word(const json_t *string) {
    return (struct word){json_string_value(string), json_string_length(string)};
}
