/* Validates a schema as it is written, resolves each $ref, and refuses what cannot be enforced. Unknown
 * keywords are annotations. */
#pragma once

#include "grammar/schema/terms.h"

/* After it, keywords have the right types, and no $ref leads back to itself for the same value. */
void schema_check(struct schema_compiler *compiler, json_t *root);

/* A $ref is a JSON pointer in a URI's fragment. Sets `resource` to what "#" means at the schema that it
 * returns, which is NULL after a failure. */
json_t *schema_resolve_reference(struct compilation *compilation, json_t **resource, struct word reference);
