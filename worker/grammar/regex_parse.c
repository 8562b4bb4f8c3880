/* The structure of a regular expression: groups, alternatives, repeats and assertions. */
#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/regex_tree.h"

enum {
    MAX_PATTERN_BYTES = 64 * 1024,
    MAX_GROUP_DEPTH = 100,
    MAX_REPEAT = 10 * 1000
};

static struct regex_node *parse_choice(struct regex_parser *parser);

bool regex_take(struct regex_parser *parser, const char *text) {
    size_t length = strlen(text);
    if ((size_t)(parser->end - parser->at) < length || memcmp(parser->at, text, length) != 0) {
        return false;
    }
    parser->at += length;
    return true;
}

static struct regex_node *new_node(struct regex_parser *parser, enum regex_kind kind,
                                   struct regex_node *child) {
    struct regex_node *node = compilation_new(parser->compilation, 1, sizeof *node);
    node->kind = kind;
    node->last_child = child;
    return node;
}

static void add_child(struct regex_node *parent, struct regex_node *child) {
    child->previous = parent->last_child;
    parent->last_child = child;
}

/* -1 if there are no digits. */
static int32_t parse_count(struct regex_parser *parser) {
    int32_t count = -1;
    for (; parser->at < parser->end && isdigit((uint8_t)*parser->at); parser->at++) {
        count = MIN(MAX(count, 0) * 10 + (*parser->at - '0'), MAX_REPEAT + 1);
    }
    return count;
}

/* A brace that starts no count is an ordinary character, and is left where it is. */
static bool parse_braces(struct regex_parser *parser, int32_t *min, int32_t *max) {
    const char *start = parser->at;
    if (!regex_take(parser, "{")) {
        return false;
    }
    *min = parse_count(parser);
    bool has_comma = regex_take(parser, ",");
    *max = has_comma ? parse_count(parser) : *min;
    if (!regex_take(parser, "}") || (*min < 0 && !has_comma)) {
        parser->at = start;
        return false;
    }
    if (*min < 0 || (*max >= 0 && *max < *min)) {
        compilation_fail(parser->compilation, "the regex has a count whose minimum is missing or too high");
    }
    if (MAX(*min, *max) > MAX_REPEAT) {
        compilation_fail(parser->compilation, "the regex has a count above %d", MAX_REPEAT);
    }
    *max = *max < 0 ? UNLIMITED : *max;
    return true;
}

static bool parse_quantifier(struct regex_parser *parser, int32_t *min, int32_t *max) {
    static const struct {
        const char *sign;
        int32_t min;
        int32_t max;
    } SIGNS[] = {{"*", 0, UNLIMITED}, {"+", 1, UNLIMITED}, {"?", 0, 1}};
    for (size_t i = 0; i < COUNT_OF(SIGNS); i++) {
        if (regex_take(parser, SIGNS[i].sign)) {
            *min = SIGNS[i].min;
            *max = SIGNS[i].max;
            return true;
        }
    }
    return parse_braces(parser, min, max);
}

static void skip_group_name(struct regex_parser *parser) {
    const char *start = parser->at;
    while (parser->at < parser->end && (isalnum((uint8_t)*parser->at) || *parser->at == '_')) {
        parser->at++;
    }
    if (parser->at == start || !regex_take(parser, ">")) {
        compilation_fail(parser->compilation, "the regex has a bad name for a group");
    }
}

/* The letters after "(?", as in "is" or "-i". Unicode is always on. */
static void parse_flags(struct regex_parser *parser) {
    for (bool is_on = true;;) {
        enum regex_flag flag = regex_take(parser, "i")   ? IGNORES_CASE
                               : regex_take(parser, "s") ? DOT_TAKES_ALL
                                                         : 0;
        if (flag) {
            parser->flags = is_on ? parser->flags | flag : parser->flags & ~flag;
        } else if (is_on && regex_take(parser, "-")) {
            is_on = false;
        } else if (!is_on || !regex_take(parser, "u")) {
            return;
        }
    }
}

/* Flags without a group of their own, as in "(?i)", which may come only at the start of the regex or of a
 * group. */
static void parse_leading_flags(struct regex_parser *parser) {
    for (struct regex_parser ahead = *parser; regex_take(&ahead, "(?"); *parser = ahead) {
        parse_flags(&ahead);
        if (!regex_take(&ahead, ")")) {
            return;
        }
    }
}

static struct regex_node *parse_group(struct regex_parser *parser) {
    enum regex_flag outer_flags = parser->flags;
    enum regex_kind kind = REGEX_SEQUENCE;
    if (regex_take(parser, "?=")) {
        kind = REGEX_AHEAD;
    } else if (regex_take(parser, "?!")) {
        kind = REGEX_NOT_AHEAD;
    } else if (regex_take(parser, "?<=") || regex_take(parser, "?<!")) {
        compilation_fail(parser->compilation, "the regex has a lookbehind, which is not supported");
    } else if (regex_take(parser, "?<") || regex_take(parser, "?P<")) {
        skip_group_name(parser);
    } else if (regex_take(parser, "?")) {
        parse_flags(parser);
        if (!regex_take(parser, ":")) {
            compilation_fail(parser->compilation,
                             "the regex has flags or a kind of group that is not supported; "
                             "the flags i and s may come at its start, or as in (?i:a)");
        }
    }
    if (++parser->depth > MAX_GROUP_DEPTH) {
        compilation_fail(parser->compilation, "the regex has groups more than %d deep", MAX_GROUP_DEPTH);
    }
    parse_leading_flags(parser);
    bool needed_possible = parser->needs_possible;
    parser->needs_possible |= kind == REGEX_NOT_AHEAD;
    struct regex_node *group = new_node(parser, kind, parse_choice(parser));
    parser->needs_possible = needed_possible;
    parser->flags = outer_flags;
    parser->depth--;
    if (!regex_take(parser, ")")) {
        compilation_fail(parser->compilation, "the regex has a ( that is never closed");
    }
    return group;
}

static struct regex_node *parse_item(struct regex_parser *parser) {
    int32_t min;
    int32_t max;
    if (parse_quantifier(parser, &min, &max)) {
        compilation_fail(parser->compilation, "the regex has a quantifier with nothing to repeat");
    }
    if (regex_take(parser, "^") || regex_take(parser, "\\A")) {
        return new_node(parser, REGEX_START, NULL);
    }
    if (regex_take(parser, "$") || regex_take(parser, "\\Z") || regex_take(parser, "\\z")) {
        return new_node(parser, REGEX_END, NULL);
    }
    struct regex_node *item;
    if (regex_take(parser, "(")) {
        item = parse_group(parser);
    } else {
        item = new_node(parser, REGEX_CLASS, NULL);
        item->class = regex_parse_class(parser);
    }
    if (parse_quantifier(parser, &min, &max)) {
        regex_take(parser, "?"); /* laziness changes which match is found, not whether there is one */
        item = new_node(parser, REGEX_REPEAT, item);
        item->min = min;
        item->max = max;
    }
    return item;
}

static struct regex_node *parse_choice(struct regex_parser *parser) {
    struct regex_node *choice = new_node(parser, REGEX_CHOICE, NULL);
    do {
        struct regex_node *sequence = new_node(parser, REGEX_SEQUENCE, NULL);
        while (!parser->compilation->failed && parser->at < parser->end && *parser->at != '|' &&
               *parser->at != ')') {
            add_child(sequence, parse_item(parser));
        }
        add_child(choice, sequence);
    } while (!parser->compilation->failed && regex_take(parser, "|"));
    return choice;
}

struct regex_node *regex_parse(struct compilation *compilation, struct word pattern, enum regex_mode mode) {
    struct regex_parser parser = {
        .compilation = compilation,
        .at = pattern.text,
        .end = pattern.text + pattern.length,
        .needs_possible = mode == REGEX_SEARCH_EITHER,
    };
    if (pattern.length > MAX_PATTERN_BYTES) {
        compilation_fail(compilation, "the regex is longer than %d bytes", MAX_PATTERN_BYTES);
    }
    parse_leading_flags(&parser);
    struct regex_node *tree = parse_choice(&parser);
    if (parser.at < parser.end) {
        compilation_fail(compilation, "the regex has a ) that was never opened");
    }
    return tree;
}
