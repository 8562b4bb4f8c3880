/* anyOf, oneOf, not, if and dependencies: turns terms with branches into a list of plain conjunctions. */
#pragma once

#include "grammar/schema/terms.h"

/* The alternatives for one value. None has branches left. */
struct cases {
    struct terms *all;
    size_t count;
};

/* Looks for a proof that no value fits both `terms` and `schema`, and may miss one. */
bool schema_is_excluded(struct schema_compiler *compiler, struct terms terms, json_t *schema);

/* A term for the values that do not fit `schema`, which may be NULL. Errors will name `cause`. */
json_t *schema_negation(struct schema_compiler *compiler, json_t *schema, const struct schema_node *cause);
json_t *schema_either(struct schema_compiler *compiler, json_t *one, json_t *other,
                      const struct schema_node *cause);
json_t *schema_conditions(struct schema_compiler *compiler, const struct schema_node *node);

/* The terms of each branch, with `context`. */
struct terms *schema_branches(struct schema_compiler *compiler, struct terms context,
                              const struct schema_node *branches);

/* Chooses from all the branches in `terms`, and leaves out what is plainly impossible. */
struct cases schema_cases(struct schema_compiler *compiler, struct terms terms);
