/* Turns an object or a list that is written as in JSON, in Python or with bare keys into JSON, as it
 * arrives. Parentheses around the whole are an object's, as around the arguments of a Python call. What is
 * wrong in it mostly stays so. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Parsers move by whole characters, so that what they hold back never parts one. */
struct character {
    const char *bytes;
    size_t length;
    bool at_token; /* a marker's token begins here */
};

/* The first of `text`, which is valid UTF-8 and not empty. */
struct character character_at(const char *text, size_t length);

/* Appends text as it stands inside a JSON string. */
void literal_append_escaped(struct buffer *out, const char *text, size_t length);

/* For text that ends at `end`, in which nothing is escaped. Adds `next` to `held`, and moves to `out` what
 * cannot be a part of the end. Returns whether the end is whole. Its newline, if it begins with one, is
 * optional. */
bool literal_await_end(struct buffer *held, struct buffer *out, const char *end, struct character next);

enum literal_state {
    LITERAL_BETWEEN,
    LITERAL_IN_WORD,
    LITERAL_IN_RAW_QUOTE,
    LITERAL_ENDED,
    LITERAL_MALFORMED, /* the last character was not taken */
    /* In a string: */
    LITERAL_IN_RAW_STRING,
    LITERAL_IN_STRING,
    LITERAL_IN_ESCAPE,
    LITERAL_AFTER_QUOTE,
};

/* Zeroed but for `raw_quote`. */
struct literal {
    const char *raw_quote; /* what stands around a string with no escapes, or NULL */
    enum literal_state state;
    struct buffer closers; /* of what is open */
    struct buffer held;
    char quote;
    bool at_key;
    bool after_comma;
    bool has_bare_string; /* a word that is no value was taken for one */
};

/* Until it has ended or is malformed. */
void literal_add(struct literal *literal, struct buffer *out, struct character next);

void literal_free(struct literal *literal);
