#include "template/casing.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

enum {
    SHARP_S = 0xDF,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    SMALL_IOTA = 0x3B9,
    IOTA_SUBSCRIPT = 0x345,
    MAX_EXPANSION = 4,
};

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_TITLE,
};

static bool has_case(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool is_within_word(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || character == '\'' || character == '.' || character == ':';
}

/* Whether a letter comes next, reading from `at` towards `limit`. */
static bool meets_letter(struct string string, size_t at, size_t limit) {
    while (at != limit) {
        int32_t character = at < limit ? string_next(string, &at) : string_previous(string, &at);
        if (!is_within_word(character)) {
            return has_case(character);
        }
    }
    return false;
}

static enum letter_case choose_case(enum casing casing, int32_t previous, bool is_first) {
    switch (casing) {
    case CASING_UPPER:
        return CASE_UPPER;
    case CASING_CAPITALIZE:
        return is_first ? CASE_TITLE : CASE_LOWER;
    case CASING_TITLE:
        return has_case(previous) ? CASE_LOWER : CASE_TITLE;
    case CASING_TITLE_FILTER:
        if (character_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous))) {
            return CASE_UPPER;
        }
        return CASE_LOWER;
    default:
        return CASE_LOWER;
    }
}

/* Returns how many characters it wrote. utf8proc's mappings are one to one; where Python's give several
 * characters, as "SS" for the sharp s, they follow the character's case folding. */
static int convert(int32_t *out, int32_t character, enum letter_case wanted) {
    if (character < 0x80) {
        out[0] = wanted == CASE_LOWER ? tolower(character) : toupper(character);
        return 1;
    }
    int32_t simple = (wanted == CASE_LOWER   ? utf8proc_tolower
                      : wanted == CASE_UPPER ? utf8proc_toupper
                                             : utf8proc_totitle)(character);
    utf8proc_category_t category = utf8proc_category(character);
    bool has_title = category == UTF8PROC_CATEGORY_LT || (simple != character && character != SHARP_S);
    bool may_expand = wanted == CASE_LOWER
                          ? character == DOTTED_CAPITAL_I
                          : category != UTF8PROC_CATEGORY_LU && !(wanted == CASE_TITLE && has_title);
    int count =
        may_expand ? (int)utf8proc_decompose_char(character, out, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL) : 1;
    if (count <= 1) {
        out[0] = simple;
        return 1;
    }
    int raised = wanted == CASE_UPPER ? count : wanted == CASE_TITLE;
    if (wanted == CASE_TITLE && !has_case(out[0])) {
        raised++;
    }
    for (int i = 0; i < raised; i++) {
        out[i] = utf8proc_toupper(out[i]);
    }
    if (wanted == CASE_TITLE && out[count - 1] == SMALL_IOTA) {
        out[count - 1] = IOTA_SUBSCRIPT;
    }
    return count;
}

struct string casing_apply(struct sandbox *sandbox, struct string string, enum casing casing) {
    sandbox_spend(sandbox, string.length / 4);
    struct string out = {0};
    size_t written = 0;
    int32_t previous = ' ';
    for (size_t at = 0, next = 0; at < string.length; at = next) {
        int32_t character = string_next(string, &next);
        enum letter_case wanted = choose_case(casing, previous, at == 0);
        previous = character;
        int32_t converted[MAX_EXPANSION];
        int count = convert(converted, character, wanted);
        if (character == CAPITAL_SIGMA && wanted == CASE_LOWER && meets_letter(string, at, 0) &&
            !meets_letter(string, next, string.length)) {
            converted[0] = FINAL_SIGMA;
        }
        if (converted[0] != character) {
            string_append(sandbox, &out, string_slice(string, written, at));
            for (int i = 0; i < count; i++) {
                string_append_character(sandbox, &out, converted[i], string_from_user_at(string, at));
            }
            written = next;
        }
    }
    string_append(sandbox, &out, string_slice(string, written, string.length));
    return out;
}
