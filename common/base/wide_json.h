/* JSON that is valid, and that jansson alone refuses: numbers that fit neither an int64_t nor a double, and
 * halves of surrogate pairs, which JavaScript writes when it cuts a string.
 *
 * In a tree, such a wide number is an object of one member. Its key is U+FDD0, which Unicode sets aside for a
 * program's own use, and its value is the number as it was written. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    WIDE_JSON_INFINITY =
        1 << 16 /* a flag beside jansson's: Infinity, as Python writes it, is read as a text */
};

/* As json_loadb. Half of a surrogate pair becomes U+FFFD. */
json_t *wide_json_load(const char *text, size_t length, size_t flags, json_error_t *problem);

/* The spelling of a wide number, borrowed from it. NULL for any other value, and for NULL. */
const char *wide_json_number(const json_t *value);

/* Appends any value, with its wide numbers as they were written. `flags` are jansson's, without
 * JSON_ENSURE_ASCII and JSON_INDENT. */
void wide_json_dump(struct buffer *out, const json_t *value, size_t flags);

/* For JSON that a person wrote: a settings file, or a flag's value. As wide_json_load, but a byte-order mark
 * is skipped. The error is an ERROR_SETUP with the place and the cause; it never quotes the text, which may
 * hold a password. */
json_t *wide_json_parse(const char *text, size_t length, size_t flags, struct error *error);
