/* The JSON numbers within a range, as a language. */
#pragma once

#include "grammar/terminal.h"

/* A long double holds any of JSON's integers and reals exactly. */
struct bound {
    long double value; /* infinite for none */
    bool is_exclusive;
};

struct numerals {
    struct bound low;
    struct bound high;
    long double multiple_of; /* 0 for any; else a whole number of MULTIPLE_UNITs */
    bool only_integers;
};

/* Validators divide in binary, and so would refuse some true multiples of a number such as 0.01. */
#define MULTIPLE_UNIT 0.0625L
#define MAX_DIVISOR 10000

/* Each is in range, and finite, both as written and after rounding to a double. */
struct language numerals_language(struct compilation *compilation, const struct numerals *numerals);

bool numerals_include(const struct numerals *numerals, long double value);
