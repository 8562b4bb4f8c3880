/* The types that a schema leaves a member of its object, for notations in which a string has no quotes. It is
 * a quick look at any JSON, with nothing compiled, so it may allow more types than the schema does. */
#pragma once

#include <jansson.h>

enum value_type {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127
};

/* `schema` may be NULL. A NULL `key` stands for all that it does not declare. */
enum value_type schema_member_types(const json_t *schema, const char *key, size_t length);
