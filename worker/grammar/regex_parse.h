/* A regular expression's syntax tree. */
#pragma once

#include "grammar/regex.h"

struct char_class {
    struct charset sure;     /* in both JavaScript and Python */
    struct charset possible; /* in at least one */
};

enum regex_kind {
    REGEX_CLASS,
    REGEX_SEQUENCE,
    REGEX_CHOICE,
    REGEX_REPEAT,
    REGEX_START,
    REGEX_END,
    REGEX_AHEAD,
    REGEX_NOT_AHEAD
};

struct regex_node {
    enum regex_kind kind;
    struct char_class class;
    int32_t min; /* of a repeat */
    int32_t max;
    struct regex_node *last_child; /* children are linked backwards, the order that they are compiled in */
    struct regex_node *previous;
};

struct regex_node *regex_parse(struct compilation *compilation, struct word pattern, enum regex_mode mode);
