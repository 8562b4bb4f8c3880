#include "producer-tools/shared/job_line.h"

#include <string.h>

#include "protocol/envelope.h"
#include "protocol/json_slice.h"
#include "protocol/json_text.h"

/* Valid JSON, which Python and JavaScript read as infinity, and which no field of a job takes. */
static const char HUGE_NUMBER[] = "1e999";

bool job_line_scan(struct json_slice *object, const struct lines *lines, struct error *error) {
    if (lines->too_long) {
        return error_set(error, ERROR_INVALID_REQUEST, "the line is longer than %d bytes", MAX_JOB_BYTES);
    }
    return json_slice_scan_lenient(object, buffer_text(&lines->text), lines->text.length, error) ||
           error_prefix(error, "the line is not a JSON object");
}

/* `at` is at a quote. Returns where the closing one is, or `end`. */
static const char *find_closing_quote(const char *at, const char *end) {
    for (at++; at < end && *at != '"'; at++) {
        at += *at == '\\' && at + 1 < end;
    }
    return at;
}

static void append_if_valid(struct buffer *out, const char *member, size_t length) {
    size_t start = out->length;
    buffer_append_text(out, "{");
    buffer_append(out, member, length);
    buffer_append_text(out, "}");
    struct json_slice alone;
    if (json_slice_scan_lenient(&alone, out->data + start, length + 2, &(struct error){0}) &&
        alone.entries > 0) {
        out->data[start] = ',';
        start = out->length - 1;
    }
    buffer_truncate(out, start);
}

void job_line_salvage(struct json_slice *object, struct buffer *text, const struct lines *lines) {
    const char *at = buffer_text(&lines->text);
    const char *end = at + lines->text.length;
    at += strspn(at, " \t");
    buffer_truncate(text, 0);
    size_t depth = *at == '{';
    const char *member = at + depth;
    for (at = member; depth > 0 && at < end; at += at < end) {
        if (*at == '"') {
            at = find_closing_quote(at, end);
            continue;
        }
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        if (depth == 0 || (depth == 1 && *at == ',')) {
            append_if_valid(text, member, at - member);
            member = at + 1;
        }
    }
    buffer_append_text(text, text->length > 0 ? "}" : "{}");
    text->data[0] = '{';
    json_slice_scan_lenient(object, text->data, text->length, &(struct error){0});
}

bool job_line_is_nan(const struct json_slice *value) {
    return value->text && value->text[0] == 'N';
}

/* Outside its strings, JSON has no other N or I. */
static void append_strict(struct buffer *out, const char *text, size_t length, const char *nan) {
    const char *end = text + length;
    for (const char *at = text; at < end; at++) {
        if (*at == '"') {
            at = find_closing_quote(at, end);
        } else if (*at == 'N' || *at == 'I') {
            buffer_append(out, text, at - text);
            buffer_append_text(out, *at == 'N' ? nan : HUGE_NUMBER);
            text = at + strlen(*at == 'N' ? "NaN" : "Infinity");
            at = text - 1;
        }
    }
    buffer_append(out, text, end - text);
}

void job_line_append_value(struct buffer *out, const struct json_slice *value) {
    struct buffer compact = {0};
    if (value->text) {
        json_slice_append_compact(&compact, value);
    } else {
        buffer_append_text(&compact, "null");
    }
    append_strict(out, compact.data, compact.length, "null");
    buffer_free(&compact);
}

static const char *read_key(struct buffer *key, const struct json_slice_cursor *cursor) {
    buffer_truncate(key, 0);
    json_slice_append_text(key, &cursor->key);
    return buffer_text(key);
}

struct json_slice job_line_body(const struct json_slice *object) {
    struct json_slice body = json_slice_member(object, "body");
    return json_slice_type(&body) == JSON_OBJECT ? body : *object;
}

bool job_line_is_chat(const struct json_slice *object) {
    struct json_slice body = job_line_body(object);
    return json_slice_member(&body, "messages").text;
}

static bool is_overridden(const char *name, const json_t *overrides) {
    bool is_length = strcmp(name, "max_completion_tokens") == 0 || strcmp(name, "max_new_tokens") == 0;
    return json_object_get(overrides, is_length ? "max_tokens" : name);
}

static void append_kept(struct buffer *out, const struct json_slice *object, const json_t *overrides,
                        bool is_body) {
    struct buffer key = {0};
    for (struct json_slice_cursor cursor = {.container = object}; json_slice_next(&cursor);) {
        const char *name = read_key(&key, &cursor);
        if (!is_body && strcmp(name, "body") == 0 && json_slice_type(&cursor.value) == JSON_OBJECT) {
            append_kept(out, &cursor.value, overrides, true);
        } else if (!is_overridden(name, overrides)) {
            buffer_append_text(out, ",");
            buffer_append(out, cursor.key.text, cursor.key.length);
            buffer_append_text(out, ":");
            append_strict(out, cursor.value.text, cursor.value.length, HUGE_NUMBER);
        }
    }
    buffer_free(&key);
}

void job_line_append_members(struct buffer *out, const struct json_slice *object, json_t *overrides) {
    if (object->text) {
        append_kept(out, object, overrides, false);
    }
    const char *name;
    json_t *value;
    json_object_foreach (overrides, name, value) {
        if (!json_is_null(value)) {
            buffer_format(out, ",\"%s\":", name);
            json_text_append(out, value);
        }
    }
}
