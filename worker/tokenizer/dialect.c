#include "tokenizer/dialect.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

/* Unicode's White_Space. PCRE2's own \s has U+180E as well. */
#define SPACES "\\x09-\\x0d\\x{85}\\p{Z}"

struct rewrite {
    char escape;
    const char *outside_class;
    const char *inside_class;
};

static const struct rewrite REWRITES[] = {
    {'s', "[" SPACES "]", SPACES},
    {'S', "[^" SPACES "]", "\\S\\x{180e}"},
    {'v', "\\x0b", "\\x0b"},
};

static const char SHARED_ESCAPES[] = "dDfnrtxAzZ";
static const char *const SHARED_GROUPS[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};

struct translation {
    struct buffer *out;
    const char *at;
    int class_depth;
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool copy(struct translation *translation, size_t length) {
    buffer_append(translation->out, translation->at, length);
    translation->at += length;
    return true;
}

static bool translate_escape(struct translation *translation) {
    const char *at = translation->at;
    for (const struct rewrite *rewrite = REWRITES; rewrite < REWRITES + COUNT_OF(REWRITES); rewrite++) {
        if (at[1] == rewrite->escape) {
            buffer_append_text(translation->out,
                               translation->class_depth > 0 ? rewrite->inside_class : rewrite->outside_class);
            translation->at += 2;
            return true;
        }
    }
    if (at[1] == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
        buffer_format(translation->out, "\\x{%.4s}", at + 2);
        translation->at += strlen("\\u0000");
        return true;
    }
    if (at[1] == 'p' || at[1] == 'P' || starts_with(at, "\\x{")) {
        /* General categories only: by a script's name PCRE2 also means characters that it shares. */
        size_t length = strcspn(at, "}");
        bool shared = at[1] == 'x' || length <= strlen("\\p{Lu");
        return shared && at[length] == '}' && copy(translation, length + 1);
    }
    bool shared = !isalnum((unsigned char)at[1]) || strchr(SHARED_ESCAPES, at[1]);
    return at[1] != '\0' && shared && copy(translation, 2);
}

/* A class within a class adds its members to the outer one, where PCRE2 would see a plain bracket. */
static bool translate_in_class(struct translation *translation) {
    const char *at = translation->at;
    if (starts_with(at, "&&") || starts_with(at, "[^") || starts_with(at, "[:")) {
        return false;
    }
    translation->class_depth += (*at == '[') - (*at == ']');
    if (*at == '[' || (*at == ']' && translation->class_depth > 0)) {
        translation->at++;
        return true;
    }
    return copy(translation, 1);
}

/* To Oniguruma {,n} is a count, and {n,m}+ and {n}? each repeat a repetition. */
static bool count_is_shared(const char *brace) {
    size_t length = 1 + strspn(brace + 1, "0123456789,");
    bool exact = !memchr(brace, ',', length);
    return brace[1] != ',' && !starts_with(brace + length, "}+") &&
           !(exact && starts_with(brace + length, "}?"));
}

static bool group_is_shared(const char *group) {
    for (size_t i = 0; i < COUNT_OF(SHARED_GROUPS); i++) {
        if (starts_with(group, SHARED_GROUPS[i])) {
            return true;
        }
    }
    return group[1] != '?';
}

static bool translate_next(struct translation *translation) {
    const char *at = translation->at;
    if (*at == '\\') {
        return translate_escape(translation);
    }
    if (translation->class_depth > 0) {
        return translate_in_class(translation);
    }
    if ((*at == '{' && !count_is_shared(at)) || (*at == '(' && !group_is_shared(at))) {
        return false;
    }
    translation->class_depth = *at == '[';
    return copy(translation, 1);
}

bool dialect_translate(struct buffer *out, const char *expression, struct error *error) {
    struct translation translation = {.out = out, .at = expression};
    while (*translation.at) {
        if (!translate_next(&translation)) {
            return error_set(error, ERROR_SETUP, "the pattern's syntax at \"%.12s\" is not supported",
                             translation.at);
        }
    }
    return true;
}
