/* Sets of code points. They never change, and last as long as their compilation. */
#pragma once

#include "grammar/compilation.h"

enum {
    LAST_CODE_POINT = 0x10FFFF,
    FIRST_SURROGATE = 0xD800,
    LAST_SURROGATE = 0xDFFF
};

struct char_range {
    int32_t first;
    int32_t last;
};

struct charset {
    const struct char_range *ranges; /* ascending and disjoint */
    size_t count;
};

#define CHARSET(...)                                                                                         \
    {                                                                                                        \
        (const struct char_range[]){__VA_ARGS__},                                                            \
            sizeof((const struct char_range[]){__VA_ARGS__}) / sizeof(struct char_range)                     \
    }

/* Every code point but the surrogates. */
extern const struct charset CHARSET_ALL;

/* Leaves out surrogates. */
struct charset charset_range(struct compilation *compilation, int32_t first, int32_t last);
struct charset charset_union(struct compilation *compilation, struct charset left, struct charset right);
struct charset charset_complement(struct compilation *compilation, struct charset set);

/* The characters of Unicode's general categories; `names` is like "L Nd", where one letter is a group. */
struct charset charset_categories(struct compilation *compilation, const char *names);

bool charset_has(struct charset set, int32_t character);

/* Decodes one character of valid UTF-8, and moves past it. */
int32_t charset_read(const char **text);
