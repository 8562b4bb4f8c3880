/* A pattern runs over symbols of one byte, so that PCRE2 needs none of its Unicode tables. An ASCII character
 * is its own symbol. Other characters share one if none of the pattern's classes tells them apart. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct character_range {
    int32_t first;
    int32_t last;
};

/* What one place of a pattern matches: a literal, an escape, a dot, or a class in brackets. */
struct character_class {
    uint32_t categories; /* a bit for each utf8proc_category_t */
    struct character_range *ranges;
    size_t range_count;
    size_t range_capacity;
    bool ignores_case;
    bool is_negated;
};

void character_class_add(struct character_class *class, int32_t first, int32_t last);

enum {
    SYMBOL_COUNT = 256
};

struct alphabet {
    uint8_t *symbols;               /* [UNICODE_END] by code point; to be freed */
    int32_t examples[SYMBOL_COUNT]; /* a character of each symbol */
    int count;
};

/* Adds its members' other cases to each class that ignores case. Fails if the classes tell more kinds of
 * characters apart than there are symbols. */
bool alphabet_make(struct alphabet *alphabet, struct character_class *classes, size_t count,
                   struct error *error);

/* Appends one of those classes as PCRE2's class of its symbols. */
void alphabet_spell(struct buffer *out, const struct alphabet *alphabet, const struct character_class *class);
