/* A field's value, checked against its row of the table and stored in a plain variable.
 * Every error is an ERROR_INVALID_REQUEST that names the field and its limit. */
#pragma once

#include "protocol/excerpt.h"
#include "protocol/fields.h"

enum {
    MAX_NESTING = 64,
    MAX_TREE_VALUES = 100000,
};

/* Checks the kind and the range; a string's length is checked by value_read_text. */
bool value_check(const struct field *field, const struct excerpt *value, struct error *error);

/* Fails with what the field must be, and the start of what it is. */
bool value_reject(const struct field *field, const struct excerpt *value, struct error *error);

/* Stores a value that has passed value_check. */
typedef bool value_reader(void *out, const struct field *field, const struct excerpt *value,
                          struct error *error);

value_reader value_read_boolean; /* bool */
value_reader value_read_int32;   /* int32_t */
value_reader value_read_int64;   /* int64_t */
value_reader value_read_float;   /* float */
value_reader value_read_text;    /* struct buffer, appended to */
value_reader value_read_tokens;  /* struct tokens, appended to; not yet checked against a vocabulary */
value_reader value_read_tree;    /* json_t *, for the caller to release */

/* Where a field goes. */
struct binding {
    enum field_id field;
    value_reader *read;
    void *out;
};

/* Checks and stores each bound field that `values` [FIELD_COUNT] has. Reports the first problem, and still
 * stores the other fields. */
bool value_read_all(const struct binding *bindings, size_t count, const struct excerpt *values,
                    struct error *error);
