/* For the few fields of a job that are read as trees. In them too, null means absent. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* NULL when it is absent or null, or when `object` is none. */
json_t *json_tree_member(const json_t *object, const char *name);

/* Whether the value, which may be NULL, is this string. */
bool json_tree_is_word(const json_t *value, const char *word);

void json_tree_drop_nulls(json_t *object);

/* A copy of a JSON Schema that keywords can be added to. It has an "allOf" of its own, and a "$ref" moves
 * into that, since draft 7 ignores all that is beside one. NULL for what is no such schema. */
json_t *json_tree_copy_schema(json_t *schema);
