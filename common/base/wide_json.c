#include "base/wide_json.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define KEY "\xEF\xB7\x90"
#define OPENING "{\"" KEY "\":"
#define NUMBER_CHARACTERS "0123456789+-.eE"

enum {
    ESCAPE_BYTES = 6,      /* of \uXXXX */
    MAX_SAFE_DIGITS = 18,  /* an integer with this many digits always fits */
    HIGH_HALF = 0xD8 >> 2, /* the first six bits of a UTF-16 code unit */
    LOW_HALF = 0xDC >> 2,
};

static bool is_wide(const char *number, size_t length) {
    if (length <= MAX_SAFE_DIGITS && !memchr(number, 'e', length) && !memchr(number, 'E', length)) {
        return false;
    }
    json_error_t problem;
    json_t *narrow = json_loadb(number, length, JSON_DECODE_ANY, &problem);
    bool overflows = !narrow && json_error_code(&problem) == json_error_numeric_overflow;
    json_decref(narrow);
    return overflows && (size_t)problem.position == length;
}

static size_t number_length(const char *at, const char *end) {
    size_t length = 0;
    while (at + length < end && at[length] && strchr(NUMBER_CHARACTERS, at[length])) {
        length++;
    }
    return length;
}

static bool is_half(const char *at, const char *end, long half) {
    if (end - at < ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u' || !isxdigit((unsigned char)at[4]) ||
        !isxdigit((unsigned char)at[5])) {
        return false;
    }
    return strtol((char[]){at[2], at[3], '\0'}, NULL, 16) >> 2 == half;
}

/* Copies the string that opens at `at`, and returns where it ends. */
static const char *mend_string(struct buffer *out, const char *at, const char *end) {
    const char *copied = at++;
    while (at < end && *at != '"') {
        if (is_half(at, end, HIGH_HALF) && is_half(at + ESCAPE_BYTES, end, LOW_HALF)) {
            at += 2 * ESCAPE_BYTES;
        } else if (is_half(at, end, HIGH_HALF) || is_half(at, end, LOW_HALF)) {
            buffer_append(out, copied, at - copied);
            buffer_append_text(out, "\\ufffd");
            copied = at += ESCAPE_BYTES;
        } else {
            at += *at == '\\' && at + 1 < end ? 2 : 1;
        }
    }
    at += at < end;
    buffer_append(out, copied, at - copied);
    return at;
}

static void mend(struct buffer *out, const char *at, const char *end, size_t flags) {
    static const char infinity[] = "Infinity";
    while (at < end) {
        size_t length = number_length(at, end);
        if (*at == '"') {
            at = mend_string(out, at, end);
        } else if ((flags & WIDE_JSON_INFINITY) && (size_t)(end - at) >= strlen(infinity) &&
                   memcmp(at, infinity, strlen(infinity)) == 0) {
            buffer_format(out, "\"%s\"", infinity);
            at += strlen(infinity);
        } else if (length == 0) {
            buffer_append(out, at++, 1);
        } else {
            bool wide = is_wide(at, length);
            buffer_append_text(out, wide ? OPENING "\"" : "");
            buffer_append(out, at, length);
            buffer_append_text(out, wide ? "\"}" : "");
            at += length;
        }
    }
}

json_t *wide_json_load(const char *text, size_t length, size_t flags, json_error_t *problem) {
    json_t *tree = json_loadb(text, length, flags, problem);
    if (!tree && length > 0) {
        struct buffer mended = {0};
        mend(&mended, text, text + length, flags);
        tree = json_loadb(mended.data, mended.length, flags, problem);
        buffer_free(&mended);
    }
    return tree;
}

const char *wide_json_number(const json_t *value) {
    const json_t *spelling = json_object_size(value) == 1 ? json_object_get(value, KEY) : NULL;
    const char *text = json_string_value(spelling);
    size_t length = json_string_length(spelling);
    return text && number_length(text, text + length) == length && is_wide(text, length) ? text : NULL;
}

static int append_piece(const char *piece, size_t length, void *out) {
    buffer_append(out, piece, length);
    return 0;
}

/* Appends `text` with each wide number taken out of its object. */
static void unwrap_numbers(struct buffer *out, const char *text) {
    const char *end = text + strlen(text);
    for (const char *opening = text; (opening = strstr(opening, OPENING)); opening++) {
        const char *quote = opening + strlen(OPENING);
        quote += *quote == ' ';
        size_t length = *quote == '"' ? number_length(quote + 1, end) : 0;
        if (is_wide(quote + 1, length) && strncmp(quote + 1 + length, "\"}", 2) == 0) {
            buffer_append(out, text, opening - text);
            buffer_append(out, quote + 1, length);
            text = quote + 1 + length + 2;
        }
    }
    buffer_append_text(out, text);
}

void wide_json_dump(struct buffer *out, const json_t *value, size_t flags) {
    size_t start = out->length;
    json_dump_callback(value, append_piece, out, flags | JSON_ENCODE_ANY);
    if (!json_is_string(value) && strstr(buffer_text(out) + start, OPENING)) {
        struct buffer dumped = {0};
        buffer_append_text(&dumped, out->data + start);
        buffer_truncate(out, start);
        unwrap_numbers(out, dumped.data);
        buffer_free(&dumped);
    }
}

/* Common mistakes, by a glob pattern for jansson's message. */
static const struct {
    const char *pattern;
    const char *cause;
} MISTAKES[] = {
    {"string or '}' expected near '}'", "JSON allows no comma before a closing brace"},
    {"unexpected token near ']'", "JSON allows no comma before a closing bracket"},
    {"* near '[/#]'", "JSON allows no comments"},
    {"* near '''", "JSON's strings are in double quotes"},
    {"* near 'NaN'", "JSON has no NaN"},
    {"* near 'Infinity'", "JSON has no Infinity"},
    {"unable to decode byte *", "it is not UTF-8"},
};

static const char *name_cause(json_error_t *problem) {
    for (size_t i = 0; i < COUNT_OF(MISTAKES); i++) {
        if (fnmatch(MISTAKES[i].pattern, problem->text, 0) == 0) {
            return MISTAKES[i].cause;
        }
    }
    char *quotation = strstr(problem->text, " near '");
    if (quotation) {
        *quotation = '\0';
    }
    return problem->text;
}

json_t *wide_json_parse(const char *text, size_t length, size_t flags, struct error *error) {
    size_t start = text_bom_length(text, length);
    json_error_t problem;
    json_t *root = wide_json_load(text + start, length - start, flags, &problem);
    if (!root) {
        error_set(error, ERROR_SETUP, "line %d, column %d: %s", problem.line, problem.column,
                  name_cause(&problem));
    }
    return root;
}
