/* Reads bytes from front to back. Reading past the end gives zeros and is remembered, so that a caller checks
 * once, after a whole record. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct extent {
    const char *data;
    size_t size;
};

struct cursor {
    struct extent rest;
    bool overran;
};

static inline bool extent_is(struct extent span, const char *text) {
    return span.size == strlen(text) && memcmp(span.data, text, span.size) == 0;
}

/* Empty if there are not that many bytes left. */
static inline struct extent cursor_take(struct cursor *cursor, uint64_t size) {
    cursor->overran |= size > cursor->rest.size;
    struct extent taken = {cursor->rest.data, cursor->overran ? 0 : size};
    cursor->rest.data += taken.size;
    cursor->rest.size -= taken.size;
    return taken;
}

static inline struct cursor cursor_at(struct extent whole, uint64_t offset) {
    struct cursor cursor = {whole};
    cursor_take(&cursor, offset);
    return cursor;
}

/* Unsigned and little-endian, of up to 8 bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size) {
    struct extent bytes = cursor_take(cursor, size);
    uint64_t number = 0;
    for (size_t i = bytes.size; i-- > 0;) {
        number = number << 8 | (uint8_t)bytes.data[i];
    }
    return number;
}
