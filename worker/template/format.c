#include "template/format.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "template/print.h"

/* Moves the text before the next of `marks` from `pattern` to `out`. Returns whether there was a mark. */
static bool copy_to_mark(struct sandbox *sandbox, struct string *out, struct string *pattern,
                         const char *marks) {
    size_t at = 0;
    while (at < pattern->length && (pattern->bytes[at] == '\0' || !strchr(marks, pattern->bytes[at]))) {
        at++;
    }
    sandbox_spend(sandbox, 1 + at / 4);
    string_append(sandbox, out, string_slice(*pattern, 0, at));
    *pattern = string_slice(*pattern, at, pattern->length);
    return pattern->length > 0;
}

static struct string take(struct string *pattern, size_t length) {
    length = MIN(length, pattern->length);
    struct string taken = string_slice(*pattern, 0, length);
    *pattern = string_slice(*pattern, length, pattern->length);
    return taken;
}

static struct value value_at(struct sandbox *sandbox, struct list values, size_t index) {
    if (index >= values.count) {
        sandbox_fail(sandbox, "a format has too few values");
    }
    return values.items[index];
}

static __attribute__((noreturn)) void refuse_field(struct sandbox *sandbox, struct string field) {
    sandbox_fail(sandbox, "the format '%.*s' is not supported", STRING_SHOWN(field));
}

struct string format_percent(struct sandbox *sandbox, struct string pattern, struct list values) {
    struct string out = {0};
    size_t used = 0;
    while (copy_to_mark(sandbox, &out, &pattern, "%")) {
        struct string field = take(&pattern, 2);
        if (string_is(field, "%%")) {
            string_append(sandbox, &out, string_slice(field, 0, 1));
        } else if (string_is(field, "%s")) {
            string_append(sandbox, &out, print_plain(sandbox, value_at(sandbox, values, used++)));
        } else if (string_is(field, "%r")) {
            string_append(sandbox, &out, print_literal(sandbox, value_at(sandbox, values, used++)));
        } else if (string_is(field, "%d") || string_is(field, "%i")) {
            struct value number = value_at(sandbox, values, used++);
            number.integer = value_as_integer(sandbox, number);
            number.kind = VALUE_INTEGER;
            string_append(sandbox, &out, print_plain(sandbox, number));
        } else {
            refuse_field(sandbox, field);
        }
    }
    if (used < values.count) {
        sandbox_fail(sandbox, "a format has too many values");
    }
    return out;
}

struct string format_braces(struct sandbox *sandbox, struct string pattern, struct list values,
                            const struct table *named) {
    struct string out = {0};
    size_t used = 0;
    while (copy_to_mark(sandbox, &out, &pattern, "{}")) {
        if (pattern.length > 1 && pattern.bytes[1] == pattern.bytes[0]) {
            string_append(sandbox, &out, string_slice(take(&pattern, 2), 0, 1));
            continue;
        }
        size_t end = string_find(sandbox, pattern, string_of("}"), 0);
        if (end == 0 || end == STRING_NOT_FOUND) {
            sandbox_fail(sandbox, "a format has an unpaired brace");
        }
        struct string field = take(&pattern, end + 1);
        struct string name = string_slice(field, 1, end);
        const struct value *found = table_find(sandbox, named, value_string(name));
        bool is_digit = name.length == 1 && isdigit((unsigned char)name.bytes[0]);
        if (!found && !is_digit && name.length > 0) {
            refuse_field(sandbox, field);
        }
        struct value value =
            found ? *found : value_at(sandbox, values, is_digit ? (size_t)(name.bytes[0] - '0') : used++);
        string_append(sandbox, &out, print_plain(sandbox, value));
    }
    return out;
}

struct string format_time(struct sandbox *sandbox, struct string pattern) {
    time_t seconds = sandbox->unix_ms / 1000;
    struct tm time = {0};
    gmtime_r(&seconds, &time);
    struct string out = {0};
    while (copy_to_mark(sandbox, &out, &pattern, "%")) {
        sandbox_spend(sandbox, 10);
        bool is_unpadded = string_has_at(pattern, 1, string_of("-"));
        struct string field = take(&pattern, 2 + is_unpadded);
        char letter = field.bytes[field.length - 1];
        char text[64] = "";
        if (letter == 'f') {
            snprintf(text, sizeof text, "%03d000", (int)(sandbox->unix_ms % 1000));
        } else if (letter && strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%", letter)) {
            char directive[4] = "";
            memcpy(directive, field.bytes, field.length);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
            strftime(text, sizeof text, directive, &time);
#pragma GCC diagnostic pop
        } else if (letter != 'z' && letter != 'Z') { /* transformers' clock has no zone, so these are empty */
            refuse_field(sandbox, field);
        }
        string_append_text(sandbox, &out, text, string_from_user_at(field, 0));
    }
    return out;
}
