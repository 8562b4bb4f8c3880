/* A context-free grammar: numbered rules that may be recursive, but never left-recursive. Once finished, they
 * never change, and every rule that can be reached has a way to end. */
#pragma once

#include "base/tokens.h"
#include "grammar/terminal.h"

enum rule_kind {
    RULE_CHOICE,
    RULE_SEQUENCE,
    RULE_REPEAT,
    RULE_TERMINAL,
    RULE_TOKEN,
    RULE_SPACE
};

/* The rules that every grammar starts with. */
enum {
    NO_TEXT, /* matches nothing */
    EMPTY_TEXT,
    WHITESPACE
};

/* Roughly what each open parse at such a rule adds to the cost of a mask. */
enum rule_weight {
    WEIGHT_OF_WORDS = 1,
    WEIGHT_OF_VALUE = 16,
    WEIGHT_OF_PATTERN = 224,
    MAX_TOTAL_WEIGHT = 2048
};

/* What a terminal is to grammar/distinct.h. */
enum rule_role {
    ORDINARY,
    BEFORE_DISTINCT, /* an opening bracket */
    DISTINCT         /* a string or an integer whose text must not come twice between those brackets */
};

struct rule {
    enum rule_kind kind;
    int32_t first_child; /* in `children` */
    int32_t child_count;
    int32_t min; /* of a repeat */
    int32_t max;
    int32_t token;
    enum rule_weight weight;
    enum rule_role role;
    bool is_declared; /* a choice of one child: its definition */
    struct terminal *terminal;
};

struct rules {
    struct compilation *compilation; /* until finished */
    struct rule *all;
    size_t count;
    size_t capacity;
    struct tokens children;
    int32_t root;
    bool has_distinct;
    size_t bytes;
};

void rules_start(struct rules *rules, struct compilation *compilation);

/* These return the new rule's number. */
int32_t rules_group(struct rules *rules, enum rule_kind kind, const int32_t *children, size_t count);
int32_t rules_repeat(struct rules *rules, int32_t child, int32_t min, int32_t max);
int32_t rules_terminal(struct rules *rules, struct language language, bool is_quoted,
                       enum rule_weight weight);
int32_t rules_words(struct rules *rules, struct word *words, size_t count, bool is_quoted);
int32_t rules_text(struct rules *rules, const char *text);
int32_t rules_token(struct rules *rules, int32_t token);

/* Returns `terminal`, which may be NO_TEXT. */
int32_t rules_give_role(struct rules *rules, int32_t terminal, enum rule_role role);

#define RULES_GROUP(rules, kind, ...)                                                                        \
    rules_group(rules, kind, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t))
#define RULES_SEQUENCE(rules, ...) RULES_GROUP(rules, RULE_SEQUENCE, __VA_ARGS__)
#define RULES_CHOICE(rules, ...) RULES_GROUP(rules, RULE_CHOICE, __VA_ARGS__)

/* A rule that can be referred to before it is defined. */
int32_t rules_declare(struct rules *rules);
void rules_define(struct rules *rules, int32_t declared, int32_t definition);

/* The total weight of the string terminals that a choice leads to. */
int rules_weigh_strings(const struct rules *rules, int32_t choice);

/* Removes unproductive rules. Returns whether the grammar still matches any text. */
bool rules_finish(struct rules *rules, int32_t root);

void rules_free(struct rules *rules);
