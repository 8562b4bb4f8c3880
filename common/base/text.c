#include "base/text.h"

#include <float.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

enum {
    NOT_A_CHARACTER = -1
};

/* Reads the character at `bytes` and returns its size; a stray byte has size 1. */
static size_t read_character(int32_t *character, const char *bytes, size_t length) {
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)length, character);
    if (size <= 0) {
        *character = NOT_A_CHARACTER;
        return 1;
    }
    return size;
}

bool text_is_valid(const char *text, size_t length) {
    int32_t character = 0;
    for (size_t at = 0; at < length && character != NOT_A_CHARACTER;) {
        at += read_character(&character, text + at, length - at);
    }
    return character != NOT_A_CHARACTER;
}

size_t text_bom_length(const char *text, size_t length) {
    size_t mark = strlen(BYTE_ORDER_MARK);
    return length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
}

void text_append_valid(struct buffer *out, const char *bytes, size_t length) {
    for (size_t at = 0; at < length;) {
        int32_t character;
        size_t size = read_character(&character, bytes + at, length - at);
        if (character == NOT_A_CHARACTER) {
            buffer_append_text(out, REPLACEMENT_CHARACTER);
        } else {
            buffer_append(out, bytes + at, size);
        }
        at += size;
    }
}

void text_append_printable(struct buffer *out, const char *bytes, size_t length, bool keep_lines) {
    for (size_t at = 0; at < length;) {
        int32_t character;
        size_t size = read_character(&character, bytes + at, length - at);
        bool kept = keep_lines && (character == '\n' || character == '\t');
        if (character == NOT_A_CHARACTER) {
            buffer_append_text(out, REPLACEMENT_CHARACTER);
        } else if (utf8proc_category(character) == UTF8PROC_CATEGORY_CC && !kept) {
            buffer_format(out, "\\x%02x", (unsigned)character);
        } else {
            buffer_append(out, bytes + at, size);
        }
        at += size;
    }
}

bool text_is_printable(const char *text) {
    struct buffer shown = {0};
    text_append_printable(&shown, text, strlen(text), false);
    bool unchanged = strcmp(buffer_text(&shown), text) == 0;
    buffer_free(&shown);
    return unchanged;
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

size_t text_cut(const char *text, size_t length, size_t limit) {
    if (length <= limit) {
        return length;
    }
    while (limit > 0 && continues_character(text[limit])) {
        limit--;
    }
    return limit;
}

size_t text_advance(size_t *count, const char *bytes, size_t length) {
    size_t index = *count - (*count > 0 && length > 0 && continues_character(bytes[0]));
    for (size_t i = 0; i < length; i++) {
        *count += !continues_character(bytes[i]);
    }
    return index;
}

void text_hex(char *out, const void *bytes, size_t size) {
    static const char digits[] = "0123456789abcdef";
    const unsigned char *in = bytes;
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = digits[in[i] >> 4];
        out[2 * i + 1] = digits[in[i] & 15];
    }
    out[2 * size] = '\0';
}

/* Returns how many digits follow the point. */
static int spell_shortest(char out[TEXT_REAL_SIZE], double real) {
    int decimals = -1;
    do {
        snprintf(out, TEXT_REAL_SIZE, "%.*e", ++decimals, real);
    } while (decimals + 1 < DBL_DECIMAL_DIG && strtod(out, NULL) != real);
    return decimals;
}

void text_scientific(char out[TEXT_REAL_SIZE], double real) {
    spell_shortest(out, real);
}

void text_real(char out[TEXT_REAL_SIZE], double real) {
    int decimals = spell_shortest(out, real);
    int exponent = (int)strtol(strchr(out, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16) {
        snprintf(out, TEXT_REAL_SIZE, "%.*f", MAX(decimals - exponent, 1), real);
    }
}

size_t text_edit_distance(const char *left, const char *right) {
    size_t width = strlen(right);
    size_t *row = memory_new(width + 1, sizeof *row);
    for (size_t j = 0; j <= width; j++) {
        row[j] = j;
    }
    for (; *left; left++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (*left != right[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    size_t distance = row[width];
    free(row);
    return distance;
}
