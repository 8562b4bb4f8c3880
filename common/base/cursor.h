/* Reads bytes from front to back. Reading past the end gives zeros and is remembered, so that a caller checks
 * once, after a whole record. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct byte_range {
    const char *data;
    size_t size;
};

struct cursor {
    struct byte_range rest;
    bool overran;
};

static inline bool byte_range_is(struct byte_range span, const char *text) {
    return span.size == strlen(text) && memcmp(span.data, text, span.size) == 0;
}

/* Empty if there are not that many bytes left. */
static inline struct byte_range cursor_take(struct cursor *cursor, uint64_t size) {
    cursor->overran |= size > cursor->rest.size;
    struct byte_range taken = {cursor->rest.data, cursor->overran ? 0 : size};
    cursor->rest.data += taken.size;
    cursor->rest.size -= taken.size;
    return taken;
}

static inline struct cursor cursor_at(struct byte_range whole, uint64_t offset) {
    struct cursor cursor = {whole};
    cursor_take(&cursor, offset);
    return cursor;
}

/* Unsigned and little-endian, of up to 8 bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size) {
    struct byte_range bytes = cursor_take(cursor, size);
    uint64_t number = 0;
    for (size_t i = bytes.size; i-- > 0;) {
        number = number << 8 | (uint8_t)bytes.data[i];
    }
    return number;
}
