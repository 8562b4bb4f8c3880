/* Strings, keys and members in the compiler's notation, which schema.h describes. */
#pragma once

#include "grammar/schema/scalars.h"

int32_t notation_string(struct schema_compiler *compiler, struct language language, enum rule_weight weight);

/* For one name, or with NULL for all of `keys`. */
int32_t notation_key(struct schema_compiler *compiler, struct word *name, struct language keys,
                     enum rule_role role);

/* `key` is a rule for `name`, which is NULL for undeclared ones. */
int32_t notation_member(struct schema_compiler *compiler, int32_t key, const struct word *name,
                        struct terms value);

/* Whether the object that is being defined is a document's outermost, and has punctuation of its own. */
static inline bool notation_is_outer(const struct schema_compiler *compiler) {
    return compiler->outermost != NULL;
}

/* Fails unless strings are in JSON's quotes, which is the only way in which a matcher tells them apart. */
void notation_need_quotes(struct schema_compiler *compiler, bool are_keys);
