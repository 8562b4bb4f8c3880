/* The parts of a regular expression that match one character. */
#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "grammar/regex_tree.h"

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
    return parser->flags & IGNORES_CASE ? regex_ignore_case(parser->compilation, class) : class;
}

static struct char_class of_range(struct regex_parser *parser, int32_t first, int32_t last) {
    return of_set(parser, charset_range(parser->compilation, first, last));
}

/* Listing a category takes a millisecond, so it is left undone where only the ASCII set can matter. */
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
    const char *close = regex_take(parser, "{") ? memchr(parser->at, '}', parser->end - parser->at) : NULL;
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
    if (regex_take(parser, "{")) {
        const char *close = memchr(parser->at, '}', parser->end - parser->at);
        int32_t value = parse_hex(parser, close ? close - parser->at : 0);
        regex_take(parser, "}");
        return value;
    }
    int32_t high = parse_hex(parser, 4);
    const char *after_high = parser->at;
    if (high >> 10 == FIRST_SURROGATE >> 10 && regex_take(parser, "\\u")) {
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
    bool is_escape = regex_take(parser, "\\");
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
    bool is_negated = regex_take(parser, "^");
    bool needed_possible = parser->needs_possible;
    parser->needs_possible |= is_negated;
    if (regex_take(parser, "]") || regex_take(parser, "[:")) {
        compilation_fail(compilation, "the regex has brackets that open with ] or [: and need a backslash");
    }
    struct char_class all = {0};
    while (!compilation->failed && !regex_take(parser, "]")) {
        struct char_class member;
        int32_t first = parse_member(parser, &member, true);
        if (parser->end - parser->at >= 2 && parser->at[1] != ']' && first != NO_CHARACTER &&
            regex_take(parser, "-")) {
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

struct char_class regex_parse_class(struct regex_parser *parser) {
    if (regex_take(parser, ".")) {
        return negate(parser, parser->flags & DOT_TAKES_ALL ? (struct char_class){0} : LINE_ENDS);
    }
    if (regex_take(parser, "[")) {
        return parse_brackets(parser);
    }
    struct char_class class;
    parse_member(parser, &class, false);
    return class;
}
