/* A field's value, checked against its row of the table and stored in a plain variable.
 * Every error is an ERROR_INVALID_REQUEST that names the field and its limit. */
#pragma once

#include "protocol/fields.h"
#include "protocol/json_slice.h"

enum {
    MAX_NESTING = 64,
    MAX_TREE_VALUES = 100000,
};

/* Checks the kind and the range; a string's length is checked by field_read_text. */
bool field_check(const struct field *field, const struct json_slice *value, struct error *error);

/* Stores a value that has passed field_check. */
typedef bool field_reader(void *out, const struct field *field, const struct json_slice *value,
                          struct error *error);

field_reader field_read_boolean; /* bool */
field_reader field_read_int32;   /* int32_t */
field_reader field_read_int64;   /* int64_t */
field_reader field_read_float;   /* float */
field_reader field_read_text;    /* struct buffer, appended to */
field_reader field_read_tokens;  /* struct tokens, appended to; not yet checked against a vocabulary */
field_reader field_read_tree;    /* json_t *, for the caller to release */

/* Where a field goes. */
struct binding {
    enum field_id field;
    field_reader *read;
    void *out;
};

/* Checks and stores each bound field that `values` [FIELD_COUNT] has. Reports the first problem, and still
 * stores the other fields. */
bool field_read_all(const struct binding *bindings, size_t count, const struct json_slice *values,
                    struct error *error);
