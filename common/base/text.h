/* UTF-8 text, and bytes that should have been. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* Those that Kafka allows in a topic's name. */
#define TOPIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    TEXT_REAL_SIZE = 32
};

bool text_is_valid(const char *text, size_t length);

/* The length of the byte-order mark that `text` begins with, or 0. */
size_t text_bom_length(const char *text, size_t length);

/* Appends `bytes` with U+FFFD for each byte that is not part of a character. */
void text_append_valid(struct buffer *out, const char *bytes, size_t length);

/* Appends `bytes` so that a terminal or a log only shows them: controls are spelt as escapes.
 * With `keep_lines`, newlines and tabs stay as they are. */
void text_append_printable(struct buffer *out, const char *bytes, size_t length, bool keep_lines);

/* Whether text_append_printable would leave `text` as it is. */
bool text_is_printable(const char *text);

static inline bool text_is_ascii(const char *text, size_t length) {
    size_t at = 0;
    while (at < length && (unsigned char)text[at] < 0x80) {
        at++;
    }
    return at == length;
}

/* The length of the longest start of valid `text` that has whole characters and at most `limit` bytes. */
size_t text_cut(const char *text, size_t length, size_t limit);

/* Adds the characters that begin in `bytes` to `*count`, which is of those that began before. Returns the
 * index of the character that the first byte belongs to. */
size_t text_advance(size_t *count, const char *bytes, size_t length);

/* Writes 2 * `size` lower-case digits and a NUL. */
void text_hex(char *out, const void *bytes, size_t size);

/* Spells a finite number as Python does: in the fewest digits that read back as it. The first always has an
 * exponent; the second only outside 1e-4 to 1e16. */
void text_scientific(char out[TEXT_REAL_SIZE], double real);
void text_real(char out[TEXT_REAL_SIZE], double real);

/* The Levenshtein distance in bytes, for "did you mean". */
size_t text_edit_distance(const char *left, const char *right);
