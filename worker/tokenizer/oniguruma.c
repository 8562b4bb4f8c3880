/* A pattern runs over symbols of one byte, so that PCRE2 needs none of its Unicode tables. An ASCII character
 * is its own symbol. Other characters share one if none of the pattern's classes tells them apart. */
#include "tokenizer/oniguruma.h"

#include <ctype.h>
#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "tokenizer/piece.h"
#include "tokenizer/unicode.h"

enum {
    ASCII_END = 0x80,
    CASED_END = 0x20000,
    /* Only Turkish pairs these with i and I. */
    DOTTED_CAPITAL_I = 0x130,
    DOTLESS_I = 0x131,
};

struct character_range {
    int32_t first;
    int32_t last;
};

/* What one place of a pattern matches: a literal, an escape, a dot, or a class in brackets. */
struct character_class {
    uint32_t categories; /* a bit for each utf8proc_category_t */
    struct character_range *ranges;
    size_t range_count;
    size_t range_capacity;
    bool ignores_case;
    bool is_negated;
    bool lacks_han; /* it ends in &&[^\p{Han}], the one intersection that tokenizers use */
};

enum {
    SYMBOL_COUNT = 256
};

struct alphabet {
    uint8_t *symbols;               /* [UNICODE_END] by code point; to be freed */
    int32_t examples[SYMBOL_COUNT]; /* a character of each symbol */
    int count;
};

/* The one script that tokenizers name, as Unicode 16 has it. */
static const struct character_range HAN[] = {
    {0x2E80, 0x2E99},   {0x2E9B, 0x2EF3},   {0x2F00, 0x2FD5},   {0x3005, 0x3005},   {0x3007, 0x3007},
    {0x3021, 0x3029},   {0x3038, 0x303B},   {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFA6D},
    {0xFA70, 0xFAD9},   {0x16FE2, 0x16FE3}, {0x16FF0, 0x16FF1}, {0x20000, 0x2A6DF}, {0x2A700, 0x2B739},
    {0x2B740, 0x2B81D}, {0x2B820, 0x2CEA1}, {0x2CEB0, 0x2EBE0}, {0x2EBF0, 0x2EE5D}, {0x2F800, 0x2FA1D},
    {0x30000, 0x3134A}, {0x31350, 0x323AF}};

static bool in_ranges(const struct character_range *ranges, size_t count, int32_t character) {
    for (size_t i = 0; i < count; i++) {
        if (character >= ranges[i].first && character <= ranges[i].last) {
            return true;
        }
    }
    return false;
}

static void character_class_add(struct character_class *class, int32_t first, int32_t last) {
    class->ranges =
        memory_grow(class->ranges, &class->range_capacity, class->range_count + 1, sizeof *class->ranges);
    class->ranges[class->range_count++] = (struct character_range){first, last};
}

/* Before any negation. */
static bool lists(const struct character_class *class, int32_t character, uint8_t traits) {
    bool is_member = class->categories >> (traits & UNICODE_CATEGORY) & 1 ||
                     in_ranges(class->ranges, class->range_count, character);
    return is_member && !(class->lacks_han && in_ranges(HAN, COUNT_OF(HAN), character));
}

static bool has(const struct character_class *class, int32_t character, uint8_t traits) {
    return lists(class, character, traits) != class->is_negated;
}

/* Simple case folding. The system's tables will do, since Unicode never changes a case pair. */
static int32_t fold(int32_t character) {
    bool is_turkish = character == DOTTED_CAPITAL_I || character == DOTLESS_I;
    return is_turkish ? character : utf8proc_tolower(utf8proc_toupper(character));
}

static void add_case(struct character_class *classes, size_t count, int32_t listed, int32_t other) {
    uint8_t listed_traits = unicode_traits(listed);
    uint8_t other_traits = unicode_traits(other);
    for (struct character_class *class = classes; class < classes + count; class ++) {
        if (class->ignores_case && lists(class, listed, listed_traits) &&
            !lists(class, other, other_traits)) {
            character_class_add(class, other, other);
        }
    }
}

/* First what the members fold to, and then all that folds to a member. */
static void add_cases(struct character_class *classes, size_t count) {
    for (int pass = 0; pass < 2; pass++) {
        for (int32_t character = 0; character < CASED_END; character++) {
            int32_t folded = fold(character);
            if (folded != character) {
                add_case(classes, count, pass == 0 ? character : folded, pass == 0 ? folded : character);
            }
        }
    }
}

/* Marks each code point at which some class may begin or end. */
static void mark_starts(uint8_t *starts, const struct character_class *classes, size_t count) {
    for (size_t run = 0; run < UNICODE_RUN_COUNT; run++) {
        starts[unicode_run_start(run)] = true;
    }
    starts[UNICODE_END] = true;
    for (size_t i = 0; i < COUNT_OF(HAN); i++) {
        starts[HAN[i].first] = starts[HAN[i].last + 1] = true;
    }
    for (const struct character_class *class = classes; class < classes + count; class ++) {
        for (size_t i = 0; i < class->range_count; i++) {
            starts[class->ranges[i].first] = true;
            starts[class->ranges[i].last + 1] = true;
        }
    }
}

/* `known` leads from the classes that a character is in to its symbol's example. -1 if no symbol is left. */
static int find_symbol(struct alphabet *alphabet, struct map *known, const bool *memberships, size_t count,
                       int32_t character) {
    int32_t *example = map_get(known, memberships, count);
    if (!example && alphabet->count < SYMBOL_COUNT) {
        example = &alphabet->examples[alphabet->count++];
        *example = character;
        map_put(known, memberships, count, example);
    }
    return example ? (int)(example - alphabet->examples) : -1;
}

/* Adds its members' other cases to each class that ignores case. Fails if the classes tell more kinds of
 * characters apart than there are symbols. */
static bool alphabet_make(struct alphabet *alphabet, struct character_class *classes, size_t count,
                          struct error *error) {
    add_cases(classes, count);
    /* The symbols overwrite the marks. */
    uint8_t *symbols = memory_new(UNICODE_END + 1, sizeof *symbols);
    mark_starts(symbols, classes, count);
    *alphabet = (struct alphabet){.symbols = symbols, .count = ASCII_END};
    for (int32_t character = 0; character < ASCII_END; character++) {
        symbols[character] = alphabet->examples[character] = character;
    }
    struct map known = {0};
    bool *memberships = memory_new(count, sizeof *memberships);
    int symbol = 0;
    for (int32_t first = ASCII_END, end; first < UNICODE_END && symbol >= 0; first = end) {
        end = (int32_t)((uint8_t *)memchr(symbols + first + 1, true, UNICODE_END - first) - symbols);
        uint8_t traits = unicode_traits(first);
        for (size_t i = 0; i < count; i++) {
            memberships[i] = has(&classes[i], first, traits);
        }
        symbol = find_symbol(alphabet, &known, memberships, count, first);
        memset(symbols + first, symbol, end - first);
    }
    free(memberships);
    map_free(&known, NULL);
    return symbol >= 0 || error_set(error, ERROR_SETUP,
                                    "the pattern tells more than %d kinds of characters apart beyond ASCII",
                                    SYMBOL_COUNT - ASCII_END);
}

/* Appends one of those classes as PCRE2's class of its symbols. */
static void alphabet_spell(struct buffer *out, const struct alphabet *alphabet,
                           const struct character_class *class) {
    struct buffer members = {0};
    for (int symbol = 0; symbol < alphabet->count; symbol++) {
        int32_t example = alphabet->examples[symbol];
        if (has(class, example, unicode_traits(example))) {
            buffer_format(&members, "\\x%02x", symbol);
        }
    }
    buffer_format(out, "[%s]", members.length > 0 ? members.data : "^\\x00-\\xff");
    buffer_free(&members);
}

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

/* Syntax that means the same in Oniguruma and PCRE2. A plain "(" comes after the longer openings. */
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

/* A general category, or Han. */
static bool read_property(struct translation *translation, struct character_class *class, bool is_negated) {
    is_negated ^= take(translation, "^");
    if (!is_negated && take(translation, "Han}")) {
        for (size_t i = 0; i < COUNT_OF(HAN); i++) {
            character_class_add(class, HAN[i].first, HAN[i].last);
        }
        return true;
    }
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
        if (depth == 1 && at > first && take(translation, "&&[^\\p{Han}]]")) {
            class->lacks_han = true;
            return true;
        }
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

bool oniguruma_translate(struct buffer *out, uint8_t **symbols, const char *expression, struct error *error) {
    struct translation translation = {.at = expression};
    struct alphabet alphabet = {0};
    bool translated = true;
    while (translated && *translation.at) {
        translated = translate_next(&translation) ||
                     error_set(error, ERROR_SETUP, "the pattern's syntax at \"%.12s\" is not supported",
                               translation.at);
    }
    translated = translated && alphabet_make(&alphabet, translation.classes, translation.class_count, error);
    *symbols = alphabet.symbols;
    const char *syntax = buffer_text(&translation.syntax);
    for (size_t i = 0; i < translation.class_count; i++) {
        if (translated) {
            buffer_append_text(out, syntax);
            alphabet_spell(out, &alphabet, &translation.classes[i]);
        }
        syntax += strlen(syntax) + 1;
        free(translation.classes[i].ranges);
    }
    buffer_append_text(out, syntax);
    buffer_free(&translation.syntax);
    free(translation.classes);
    return translated;
}
