/* JSON, appended to a buffer. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
    JSON_ESCAPED_BYTE_SIZE = 6 /* the most that a byte of a string can take */
};

/* Compactly. */
void json_text_append(struct buffer *out, const json_t *value);

/* `text` is valid UTF-8, and may hold NULs. */
void json_text_append_string(struct buffer *out, const char *text, size_t length);

/* Appends `,"name":"text"`. */
void json_text_append_member(struct buffer *out, const char *name, const char *text);

/* Both hold values with commas between them, or nothing. */
void json_text_join(struct buffer *list, const struct buffer *more);

/* Appends `[1,2,3]`. */
void json_text_append_tokens(struct buffer *out, const int32_t *ids, size_t count);

/* Appends a JSON string that loses nothing of a token's bytes: their text, or "bytes:\xe6\xb0" if they are
 * not UTF-8 or `as_bytes` is set. */
void json_text_append_token(struct buffer *out, const struct buffer *bytes, bool as_bytes);
