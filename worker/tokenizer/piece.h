/* A slice of the text that is being tokenized, and UTF-8 decoding within it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <utf8proc.h>

struct piece {
    const char *text; /* valid UTF-8, borrowed */
    size_t length;
    const char *from_user; /* [length] or NULL, as in struct encoding */
    bool at_start;         /* of the whole text */
};

/* Where a stage sends its pieces. `take` returns false, with the encoding's error filled, to stop. */
struct piece_sink {
    bool (*take)(void *context, struct piece piece);
    void *context;
};

static inline struct piece piece_slice(struct piece piece, size_t start, size_t end) {
    return (struct piece){
        .text = piece.text + start,
        .length = end - start,
        .from_user = piece.from_user ? piece.from_user + start : NULL,
        .at_start = piece.at_start && start == 0,
    };
}

static inline bool piece_has_user_text(struct piece piece) {
    for (size_t i = 0; piece.from_user && i < piece.length; i++) {
        if (piece.from_user[i]) {
            return true;
        }
    }
    return false;
}

static inline size_t piece_character_width(struct piece piece, size_t at) {
    uint8_t first = piece.text[at];
    return first < 0x80 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
}

/* Returns the character at `*at`, and moves past it. */
static inline int32_t piece_next(struct piece piece, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)piece.text + *at;
    size_t width = piece_character_width(piece, *at);
    int32_t character = width == 1 ? bytes[0] : bytes[0] & (0x7F >> width);
    for (size_t i = 1; i < width; i++) {
        character = character << 6 | (bytes[i] & 0x3F);
    }
    *at += width;
    return character;
}

/* Returns the character before `*at`, and moves to its start. */
static inline int32_t piece_previous(struct piece piece, size_t *at) {
    do {
        --*at;
    } while ((piece.text[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return piece_next(piece, &start);
}
