/* The JSON numbers within a range, as a language. */
#pragma once

#include "grammar/terminal.h"

enum {
    MAX_NUMERAL_LENGTH = 64
};

/* A long double holds any integer of 64 bits, and any double, exactly. */
struct bound {
    long double value; /* infinite for none */
    bool is_exclusive;
    bool is_rounded; /* the true bound lies somewhere between this value's neighbours */
};

enum numeral_test {
    MULTIPLE_OF, /* in decimal arithmetic, so 0.07 is a multiple of 0.01 */
    NO_MULTIPLE_OF,
    OTHER_THAN
};

struct numeral_condition {
    enum numeral_test test;
    long double value;
    struct numeral_condition *next;
};

struct numerals {
    struct bound low;
    struct bound high;
    struct numeral_condition *conditions;
    bool only_integers;
};

/* Each is in range, and finite, both as written and after rounding to a double. */
struct language numerals_language(struct compilation *compilation, const struct numerals *numerals);

bool numerals_include(struct compilation *compilation, const struct numerals *numerals, long double value);
