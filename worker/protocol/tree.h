/* For the few fields of a job that are read as trees. In them too, null means absent. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* NULL when it is absent or null, or when `object` is none. */
json_t *tree_member(const json_t *object, const char *name);

/* Whether the value, which may be NULL, is this string. */
bool tree_is_word(const json_t *value, const char *word);

void tree_drop_nulls(json_t *object);
