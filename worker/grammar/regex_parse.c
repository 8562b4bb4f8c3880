/* Parses a regular expression: first what matches one character, and then groups, alternatives, repeats
 * and assertions. */
#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "grammar/regex_parse.h"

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
static bool take(struct regex_parser *parser, const char *text) {
    size_t length = strlen(text);
    if ((size_t)(parser->end - parser->at) < length || memcmp(parser->at, text, length) != 0) {
        return false;
    }
    parser->at += length;
    return true;
}

enum {
    LAST_CASED = 0x1E943,
    MOST_FOLDS = 2048
};

/* Case folding: a character, and the lower case letter that it counts as. Engines agree on a letter and its
 * partner, and differ on the few letters that have a third form, such as the Kelvin sign. */
struct fold {
    int32_t character;
    int32_t lower;
    bool is_agreed;
};

/* The first three have no capital of their own, so only some engines pair them. */
static struct fold folds[MOST_FOLDS] = {{0x1FD3, 0x390}, {0x1FE3, 0x3B0}, {0xFB05, 0xFB06}};
static size_t fold_count = 3;

static void list_folds(void) {
    for (int32_t character = 'A'; character <= LAST_CASED && fold_count < MOST_FOLDS; character++) {
        int32_t lower = utf8proc_tolower(utf8proc_toupper(character));
        if (lower != character) {
            folds[fold_count++] = (struct fold){character, lower, utf8proc_toupper(lower) == character};
        }
    }
}

static struct charset with(struct compilation *compilation, struct charset set, int32_t character) {
    return charset_has(set, character)
               ? set
               : charset_union(compilation, set, charset_range(compilation, character, character));
}

static struct charset with_other_cases(struct compilation *compilation, struct charset set,
                                       bool only_agreed) {
    for (int pass = 0; pass < 2 && compilation_spend(compilation, fold_count * set.count / 4); pass++) {
        for (const struct fold *fold = folds; fold < folds + fold_count; fold++) {
            if ((fold->is_agreed || !only_agreed) &&
                charset_has(set, pass == 0 ? fold->character : fold->lower)) {
                set = with(compilation, set, pass == 0 ? fold->lower : fold->character);
            }
        }
    }
    return set;
}

/* Adds the other cases of its letters. */
static struct char_class ignore_case(struct compilation *compilation, struct char_class class) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_folds);
    return (struct char_class){with_other_cases(compilation, class.sure, true),
                               with_other_cases(compilation, class.possible, false)};
}

static const struct charset DIGITS = CHARSET({'0', '9'});
static const struct charset WORDS = CHARSET({'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'});
static const struct char_class SPACES = {
    CHARSET({'\t', '\r'}, {' ', ' '}, {0xA0, 0xA0}, {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
            {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}),
    CHARSET({'\t', '\r'}, {0x1C, ' '}, {0x85, 0x85}, {0xA0, 0xA0}, {0x1680, 0x1680}, {0x2000, 0x200A},
            {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}),
};
static const struct char_class LINE_ENDS = {
    CHARSET({'\n', '\n'}),
    CHARSET({'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}),
};

enum {
    NO_CHARACTER = -1
};

static struct char_class negate(struct regex_parser *parser, struct char_class class) {
    return (struct char_class){charset_complement(parser->compilation, class.possible),
                               charset_complement(parser->compilation, class.sure)};
}

static struct char_class of_set(struct regex_parser *parser, struct charset set) {
    struct char_class class = {set, set};
    return parser->flags & IGNORES_CASE ? ignore_case(parser->compilation, class) : class;
}

static struct char_class of_range(struct regex_parser *parser, int32_t first, int32_t last) {
    return of_set(parser, charset_range(parser->compilation, first, last));
}

/* Listing a Unicode category takes a millisecond, so it is skipped where only the ASCII set can matter. */
static struct char_class widen(struct regex_parser *parser, struct charset ascii, struct charset *unicode,
                               const char *categories, bool is_negated) {
    if (!is_negated && !parser->needs_possible) {
        return (struct char_class){ascii, ascii};
    }
    if (!unicode->ranges) {
        *unicode =
            charset_union(parser->compilation, ascii, charset_categories(parser->compilation, categories));
    }
    return (struct char_class){ascii, *unicode};
}

static struct char_class parse_property(struct regex_parser *parser) {
    const char *close = take(parser, "{") ? memchr(parser->at, '}', parser->end - parser->at) : NULL;
    size_t length = close ? close - parser->at : 0;
    char name[3] = {0};
    struct charset set = {0};
    if ((length == 1 || length == 2) && isalpha((uint8_t)parser->at[0]) && isalpha((uint8_t)close[-1])) {
        memcpy(name, parser->at, length);
        set = charset_categories(parser->compilation, name);
        parser->at = close + 1;
    }
    if (set.count == 0) {
        compilation_fail(parser->compilation,
                         "\\p is supported only with a general category, such as \\p{Lu}");
    }
    /* Engines differ on whether a category takes the other cases. */
    return (struct char_class){set, of_set(parser, set).possible};
}

static int32_t parse_hex(struct regex_parser *parser, ptrdiff_t digit_count) {
    char digits[9] = {0};
    if (digit_count > 0 && digit_count <= MIN(8, parser->end - parser->at)) {
        memcpy(digits, parser->at, digit_count);
        parser->at += digit_count;
    }
    long value = strtol(digits, NULL, 16);
    if (!digits[0] || (ptrdiff_t)strspn(digits, "0123456789abcdefABCDEF") != digit_count ||
        value > LAST_CODE_POINT) {
        return compilation_fail(parser->compilation, "the regex has a bad hexadecimal escape");
    }
    return value;
}

static int32_t parse_unicode(struct regex_parser *parser) {
    if (take(parser, "{")) {
        const char *close = memchr(parser->at, '}', parser->end - parser->at);
        int32_t value = parse_hex(parser, close ? close - parser->at : 0);
        take(parser, "}");
        return value;
    }
    int32_t high = parse_hex(parser, 4);
    const char *after_high = parser->at;
    if (high >> 10 == FIRST_SURROGATE >> 10 && take(parser, "\\u")) {
        int32_t low = parse_hex(parser, 4);
        if (low >> 10 == LAST_SURROGATE >> 10) {
            return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
        }
        parser->at = after_high;
    }
    return high;
}

static int32_t parse_escaped_character(struct regex_parser *parser, int32_t letter, bool in_brackets) {
    static const char LETTERS[] = "tnvfr";
    bool is_alphanumeric = letter < 0x80 && isalnum(letter);
    if (!is_alphanumeric) {
        return letter;
    }
    if (strchr(LETTERS, letter)) {
        return '\t' + (strchr(LETTERS, letter) - LETTERS);
    }
    if (letter == 'u') {
        return parse_unicode(parser);
    }
    if (letter == 'x' || letter == 'U') {
        return parse_hex(parser, letter == 'x' ? 2 : 8);
    }
    if (letter == '0' && (parser->at == parser->end || !isdigit((uint8_t)*parser->at))) {
        return 0;
    }
    if (letter == 'b' && in_brackets) {
        return '\b';
    }
    return compilation_fail(parser->compilation, "the regex has \\%c, which is not supported", letter);
}

/* Returns the character, or NO_CHARACTER for an escape such as \d; sets `class` either way. */
static int32_t parse_member(struct regex_parser *parser, struct char_class *class, bool in_brackets) {
    bool is_escape = take(parser, "\\");
    if (parser->at == parser->end) {
        *class = (struct char_class){0};
        return compilation_fail(parser->compilation, "the regex ends inside an escape or brackets");
    }
    int32_t character = charset_read(&parser->at);
    bool is_negated = character >= 'A' && character <= 'Z';
    switch (is_escape ? character + is_negated * ('a' - 'A') : 0) {
    case 'd':
        *class = widen(parser, DIGITS, &parser->unicode_digits, "Nd", is_negated);
        break;
    case 'w':
        *class = widen(parser, WORDS, &parser->unicode_words, "L N", is_negated);
        break;
    case 's':
        *class = SPACES;
        break;
    case 'p':
        *class = parse_property(parser);
        break;
    default:
        character = is_escape ? parse_escaped_character(parser, character, in_brackets) : character;
        *class = of_range(parser, character, character);
        return character;
    }
    *class = is_negated ? negate(parser, *class) : *class;
    return NO_CHARACTER;
}

static struct char_class parse_brackets(struct regex_parser *parser) {
    struct compilation *compilation = parser->compilation;
    bool is_negated = take(parser, "^");
    bool needed_possible = parser->needs_possible;
    parser->needs_possible |= is_negated;
    if (take(parser, "]") || take(parser, "[:")) {
        compilation_fail(compilation, "the regex has brackets that open with ] or [: and need a backslash");
    }
    struct char_class all = {0};
    while (!compilation->failed && !take(parser, "]")) {
        struct char_class member;
        int32_t first = parse_member(parser, &member, true);
        if (parser->end - parser->at >= 2 && parser->at[1] != ']' && first != NO_CHARACTER &&
            take(parser, "-")) {
            int32_t last = parse_member(parser, &member, true);
            if (last < first) {
                compilation_fail(compilation, "the regex has a bad range in brackets");
            }
            member = of_range(parser, first, last);
        }
        all.sure = charset_union(compilation, all.sure, member.sure);
        all.possible = charset_union(compilation, all.possible, member.possible);
    }
    parser->needs_possible = needed_possible;
    return is_negated ? negate(parser, all) : all;
}

/* One character, a dot, an escape or a class in brackets. */
static struct char_class parse_class(struct regex_parser *parser) {
    if (take(parser, ".")) {
        return negate(parser, parser->flags & DOT_TAKES_ALL ? (struct char_class){0} : LINE_ENDS);
    }
    if (take(parser, "[")) {
        return parse_brackets(parser);
    }
    struct char_class class;
    parse_member(parser, &class, false);
    return class;
}

enum {
    MAX_PATTERN_BYTES = 64 * 1024,
    MAX_GROUP_DEPTH = 100,
    MAX_REPEAT = 10 * 1000
};

static struct regex_node *parse_choice(struct regex_parser *parser);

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
    if (!take(parser, "{")) {
        return false;
    }
    *min = parse_count(parser);
    bool has_comma = take(parser, ",");
    *max = has_comma ? parse_count(parser) : *min;
    if (!take(parser, "}") || (*min < 0 && !has_comma)) {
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
        if (take(parser, SIGNS[i].sign)) {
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
    if (parser->at == start || !take(parser, ">")) {
        compilation_fail(parser->compilation, "the regex has a bad name for a group");
    }
}

/* The letters after "(?", as in "is" or "-i". Unicode is always on. */
static void parse_flags(struct regex_parser *parser) {
    for (bool is_on = true;;) {
        enum regex_flag flag = take(parser, "i") ? IGNORES_CASE : take(parser, "s") ? DOT_TAKES_ALL : 0;
        if (flag) {
            parser->flags = is_on ? parser->flags | flag : parser->flags & ~flag;
        } else if (is_on && take(parser, "-")) {
            is_on = false;
        } else if (!is_on || !take(parser, "u")) {
            return;
        }
    }
}

/* Flags without a group of their own, as in "(?i)", which may come only at the start of the regex or of a
 * group. */
static void parse_leading_flags(struct regex_parser *parser) {
    for (struct regex_parser ahead = *parser; take(&ahead, "(?"); *parser = ahead) {
        parse_flags(&ahead);
        if (!take(&ahead, ")")) {
            return;
        }
    }
}

static struct regex_node *parse_group(struct regex_parser *parser) {
    enum regex_flag outer_flags = parser->flags;
    enum regex_kind kind = REGEX_SEQUENCE;
    if (take(parser, "?=")) {
        kind = REGEX_AHEAD;
    } else if (take(parser, "?!")) {
        kind = REGEX_NOT_AHEAD;
    } else if (take(parser, "?<=") || take(parser, "?<!")) {
        compilation_fail(parser->compilation, "the regex has a lookbehind, which is not supported");
    } else if (take(parser, "?<") || take(parser, "?P<")) {
        skip_group_name(parser);
    } else if (take(parser, "?")) {
        parse_flags(parser);
        if (!take(parser, ":")) {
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
    if (!take(parser, ")")) {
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
    if (take(parser, "^") || take(parser, "\\A")) {
        return new_node(parser, REGEX_START, NULL);
    }
    if (take(parser, "$") || take(parser, "\\Z") || take(parser, "\\z")) {
        return new_node(parser, REGEX_END, NULL);
    }
    struct regex_node *item;
    if (take(parser, "(")) {
        item = parse_group(parser);
    } else {
        item = new_node(parser, REGEX_CLASS, NULL);
        item->class = parse_class(parser);
    }
    if (parse_quantifier(parser, &min, &max)) {
        take(parser, "?"); /* laziness changes which match is found, not whether there is one */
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
    } while (!parser->compilation->failed && take(parser, "|"));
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
