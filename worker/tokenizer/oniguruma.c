#include "tokenizer/oniguruma.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "tokenizer/piece.h"
#include "tokenizer/unicode.h"

#define CATEGORY(name) (1U << UTF8PROC_CATEGORY_##name)
#define SEPARATORS (CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP))
#define CASED_LETTERS (CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT))

enum {
    MAX_CLASSES = 4096,
    NO_CHARACTER = -1,
};

/* In the order of utf8proc_category_t. */
static const char CATEGORY_NAMES[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";

static const struct {
    char letter;
    uint32_t categories;
    struct character_range ranges[4]; /* up to an empty one */
} CLASS_ESCAPES[] = {
    {'d', CATEGORY(ND)},
    {'D', ~CATEGORY(ND)},
    {'s', SEPARATORS, {{'\t', '\r'}, {0x85, 0x85}}},
    {'S', ~(SEPARATORS | CATEGORY(CC)), {{0, '\b'}, {0x0E, 0x1F}, {0x7F, 0x84}, {0x86, 0x9F}}},
};

static const char CONTROL_LETTERS[] = "fnrtv";
static const char CONTROLS[] = "\f\n\r\t\v";

/* What means the same to both. A group's opening comes before the plain one. */
static const char *const SHARED_SYNTAX[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(",   ")",
                                            "|",   "*",    "+",   "?",   "^",    "$",    "\\A", "\\z", "\\Z"};

struct translation {
    const char *at;
    struct buffer syntax; /* with a NUL in the place of each class */
    struct character_class *classes;
    size_t class_count;
    size_t class_capacity;
    int depth;
    int caseless_depth; /* of the outermost (?i: that is open, or 0 */
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool take(struct translation *translation, const char *text) {
    bool found = starts_with(translation->at, text);
    translation->at += found ? strlen(text) : 0;
    return found;
}

static int32_t read_hex(struct translation *translation, size_t least, size_t most, const char *closing) {
    char digits[sizeof "0010FFFF"] = "";
    size_t count = MIN(strspn(translation->at, "0123456789abcdefABCDEF"), most);
    memcpy(digits, translation->at, count);
    translation->at += count;
    long code = strtol(digits, NULL, 16);
    return count >= least && code < UNICODE_END && take(translation, closing) ? (int32_t)code : NO_CHARACTER;
}

/* A literal character, escaped or not. */
static int32_t read_character(struct translation *translation) {
    if (take(translation, "\\x{")) {
        return read_hex(translation, 1, 8, "}");
    }
    if (take(translation, "\\x")) {
        /* Beyond ASCII, Oniguruma reads a byte of UTF-8. */
        int32_t byte = read_hex(translation, 1, 2, "");
        return isascii(byte) ? byte : NO_CHARACTER;
    }
    if (take(translation, "\\u")) {
        return read_hex(translation, 4, 4, "");
    }
    bool is_escaped = take(translation, "\\");
    const char *at = translation->at;
    const char *letter = is_escaped ? strchr(CONTROL_LETTERS, *at) : NULL;
    if (!*at || (is_escaped && !letter && isalnum((unsigned char)*at))) {
        return NO_CHARACTER;
    }
    size_t length = 0;
    int32_t character = piece_next((struct piece){at, strnlen(at, sizeof character)}, &length);
    translation->at += length;
    return letter ? CONTROLS[letter - CONTROL_LETTERS] : character;
}

/* General categories only, and no scripts. */
static bool read_property(struct translation *translation, struct character_class *class, bool is_negated) {
    is_negated ^= take(translation, "^");
    const char *name = translation->at;
    size_t length = strcspn(name, "}");
    uint32_t categories = strncasecmp(name, "LC}", strlen("LC}")) == 0 ? CASED_LETTERS : 0;
    for (size_t i = 0; length > 0 && length <= 2 && CATEGORY_NAMES[2 * i]; i++) {
        categories |= (uint32_t)(strncasecmp(name, &CATEGORY_NAMES[2 * i], length) == 0) << i;
    }
    class->categories |= is_negated ? ~categories : categories;
    translation->at += length;
    return categories != 0 && take(translation, "}");
}

/* Adds an escape or a character to a class; in brackets, perhaps a range. */
static bool read_member(struct translation *translation, struct character_class *class, bool in_brackets) {
    const char *at = translation->at;
    if (take(translation, "\\p{") || take(translation, "\\P{")) {
        class->ignores_case &= in_brackets; /* Oniguruma takes a property that stands alone as it is */
        return read_property(translation, class, at[1] == 'P');
    }
    for (size_t i = 0; i < COUNT_OF(CLASS_ESCAPES); i++) {
        if (take(translation, (char[]){'\\', CLASS_ESCAPES[i].letter, '\0'})) {
            const struct character_range *ranges = CLASS_ESCAPES[i].ranges;
            class->categories |= CLASS_ESCAPES[i].categories;
            for (size_t j = 0; j < COUNT_OF(CLASS_ESCAPES[i].ranges) && ranges[j].last > 0; j++) {
                character_class_add(class, ranges[j].first, ranges[j].last);
            }
            return true;
        }
    }
    int32_t first = read_character(translation);
    bool is_range = in_brackets && !starts_with(translation->at, "-]") && take(translation, "-");
    int32_t last = is_range ? read_character(translation) : first;
    character_class_add(class, first, last);
    return first != NO_CHARACTER && first <= last;
}

/* After the opening bracket. A class within a class adds its members to the outer one. On failure, `at` is
 * where the fault begins. */
static bool read_brackets(struct translation *translation, struct character_class *class) {
    class->is_negated = take(translation, "^");
    const char *first = translation->at;
    for (int depth = 1; depth > 0;) {
        const char *at = translation->at;
        if (starts_with(at, "&&") || starts_with(at, "[^") || starts_with(at, "[:")) {
            return false;
        }
        if (take(translation, "[")) {
            depth++;
            first = translation->at;
        } else if (at > first && take(translation, "]")) {
            depth--;
        } else if (!read_member(translation, class, true)) {
            translation->at = at;
            return false;
        }
    }
    return true;
}

static bool translate_class(struct translation *translation) {
    translation->classes = memory_grow(translation->classes, &translation->class_capacity,
                                       translation->class_count + 1, sizeof *translation->classes);
    struct character_class *class = &translation->classes[translation->class_count++];
    *class = (struct character_class){.ignores_case = translation->caseless_depth > 0};
    buffer_append(&translation->syntax, "", 1);
    const char *start = translation->at;
    if (take(translation, "[")) {
        return read_brackets(translation, class);
    }
    if (take(translation, ".")) {
        class->is_negated = true;
        character_class_add(class, '\n', '\n');
        return true;
    }
    bool is_read = read_member(translation, class, false);
    translation->at = is_read ? translation->at : start;
    return is_read;
}

/* To Oniguruma {,n} is a count, and {n,m}+ and {n}? each repeat a repetition. */
static bool count_is_shared(const char *brace) {
    size_t length = 1 + strspn(brace + 1, "0123456789,");
    bool exact = !memchr(brace, ',', length);
    return brace[1] != ',' && !starts_with(brace + length, "}+") &&
           !(exact && starts_with(brace + length, "}?"));
}

/* The length of a count such as {1,3}, or 0. */
static size_t count_length(const char *at) {
    size_t length = *at == '{' ? 1 + strspn(at + 1, "0123456789,") : 0;
    return length > 1 && at[length] == '}' ? length + 1 : 0;
}

static void note_group(struct translation *translation, const char *syntax) {
    if (*syntax == ')' && translation->depth-- == translation->caseless_depth) {
        translation->caseless_depth = 0;
    }
    translation->depth += *syntax == '(';
    if (strcmp(syntax, "(?i:") == 0 && translation->caseless_depth == 0) {
        translation->caseless_depth = translation->depth;
    }
}

static bool translate_next(struct translation *translation) {
    const char *at = translation->at;
    size_t length = count_length(at);
    if (length > 0 && !count_is_shared(at)) {
        return false;
    }
    for (size_t i = 0; length == 0 && i < COUNT_OF(SHARED_SYNTAX); i++) {
        if (starts_with(at, SHARED_SYNTAX[i])) {
            length = strlen(SHARED_SYNTAX[i]);
            note_group(translation, SHARED_SYNTAX[i]);
        }
    }
    if (length == 0) {
        return translation->class_count < MAX_CLASSES && translate_class(translation);
    }
    if (length == 1 && (starts_with(at, "(?") || starts_with(at, "(*"))) {
        return false;
    }
    if (starts_with(at, "(?i:")) {
        buffer_append_text(&translation->syntax, "(?:"); /* the classes list every case */
    } else {
        buffer_append(&translation->syntax, at, length);
    }
    translation->at += length;
    return true;
}

bool oniguruma_translate(struct buffer *out, struct alphabet *alphabet, const char *expression,
                         struct error *error) {
    struct translation translation = {.at = expression};
    bool translated = true;
    while (translated && *translation.at) {
        translated = translate_next(&translation) ||
                     error_set(error, ERROR_SETUP, "the pattern's syntax at \"%.12s\" is not supported",
                               translation.at);
    }
    translated = translated && alphabet_make(alphabet, translation.classes, translation.class_count, error);
    const char *syntax = buffer_text(&translation.syntax);
    for (size_t i = 0; i < translation.class_count; i++) {
        if (translated) {
            buffer_append_text(out, syntax);
            alphabet_spell(out, alphabet, &translation.classes[i]);
        }
        syntax += strlen(syntax) + 1;
        free(translation.classes[i].ranges);
    }
    buffer_append_text(out, syntax);
    buffer_free(&translation.syntax);
    free(translation.classes);
    return translated;
}
