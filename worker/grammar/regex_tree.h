/* A parsed regular expression; for the regex files only. */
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

enum regex_flag {
    IGNORES_CASE = 1,
    DOT_TAKES_ALL = 2
};

struct regex_parser {
    struct compilation *compilation;
    const char *at;
    const char *end;
    int depth;
    enum regex_flag flags;
    struct charset unicode_digits; /* made when first needed */
    struct charset unicode_words;
    bool needs_possible; /* whether a class's `possible` can come to matter */
};

/* Skips `text` if it comes next. */
bool regex_take(struct regex_parser *parser, const char *text);

/* One character, a dot, an escape or a class in brackets. */
struct char_class regex_parse_class(struct regex_parser *parser);

/* Adds the other cases of its letters. */
struct char_class regex_ignore_case(struct compilation *compilation, struct char_class class);

struct regex_node *regex_parse(struct compilation *compilation, struct word pattern, enum regex_mode mode);
