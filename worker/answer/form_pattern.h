/* The texts of which call and reasoning forms are made, such as "<tool_call>" FORM_SPACE "<function=".
 * A parser passes over white space in them. A grammar holds a model to theirs, except at FORM_SPACE. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

#define FORM_SPACE "\1"  /* any white space, or none */
#define FORM_ID "\2"     /* a word that the model makes up */
#define FORM_NUMBER "\3" /* likewise */
#define FORM_NAME "\4"   /* the tool's name, where an opening has it once more than the call */
#define FORM_BEGIN "\5"
#define FORM_OR "\6"
#define FORM_END "\7"

/* These do not nest. A parser takes the shortest match. */
#define FORM_ONE_OF(choices) FORM_BEGIN choices FORM_END
#define FORM_OPTIONAL(text) FORM_ONE_OF(text FORM_OR)

enum {
    MAX_FORM_MARKERS = 9
};

enum pattern_match {
    PATTERN_NONE,
    PATTERN_PART,
    PATTERN_WHOLE,
};

/* Whether `seen`, which has no white space, is the pattern or a beginning of it. A NULL pattern has none. */
enum pattern_match pattern_match(const char *pattern, const char *seen, size_t length);

/* Whether white space alone is all of it. */
static inline bool pattern_is_blank(const char *pattern) {
    return pattern_match(pattern, "", 0) == PATTERN_WHOLE;
}

/* Appends the text of a pattern, with the first of any choices, and placeholders for its words. */
void pattern_write(struct buffer *out, const char *pattern);
