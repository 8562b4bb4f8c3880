#include "tokenizer/byte_level.h"

#include "base/memory.h"

enum {
    NO_BYTE = -1
};

/* Printable bytes stand for themselves. These others take the characters from U+0100 on, in order. */
static const struct {
    int first_byte;
    int last_byte;
    int first_character;
} MOVED[] = {{0x00, 0x20, 0x100}, {0x7F, 0xA0, 0x121}, {0xAD, 0xAD, 0x143}};

static int character_of(int byte) {
    for (size_t i = 0; i < COUNT_OF(MOVED); i++) {
        if (byte >= MOVED[i].first_byte && byte <= MOVED[i].last_byte) {
            return byte - MOVED[i].first_byte + MOVED[i].first_character;
        }
    }
    return byte;
}

static int byte_of(int character) {
    for (size_t i = 0; i < COUNT_OF(MOVED); i++) {
        int byte = character - MOVED[i].first_character + MOVED[i].first_byte;
        if (byte >= MOVED[i].first_byte && byte <= MOVED[i].last_byte) {
            return byte;
        }
    }
    return character <= UINT8_MAX && character_of(character) == character ? character : NO_BYTE;
}

void byte_level_spell(struct buffer *out, const char *bytes, size_t length) {
    char *end = buffer_extend(out, 2 * length);
    for (size_t i = 0; i < length; i++) {
        int character = character_of((uint8_t)bytes[i]);
        if (character < 0x80) {
            *end++ = character;
        } else {
            *end++ = 0xC0 | character >> 6;
            *end++ = 0x80 | (character & 0x3F);
        }
    }
    buffer_truncate(out, end - out->data);
}

void byte_level_read(struct buffer *out, struct piece spelling) {
    size_t start = out->length;
    for (size_t at = 0; at < spelling.length;) {
        int byte = byte_of(piece_next(spelling, &at));
        if (byte == NO_BYTE) {
            buffer_truncate(out, start);
            buffer_append(out, spelling.text, spelling.length);
            return;
        }
        *buffer_extend(out, 1) = byte;
    }
}
