#include "producer-tools/job_line.h"

#include <string.h>

#include "protocol/envelope.h"
#include "protocol/json_text.h"
#include "service/job_json.h"

bool job_line_scan(struct excerpt *object, const struct lines *lines, struct error *error) {
    if (lines->too_long) {
        return error_set(error, ERROR_INVALID_REQUEST, "the line is longer than %d bytes", MAX_JOB_BYTES);
    }
    return excerpt_scan_object(object, buffer_text(&lines->text), lines->text.length, error);
}

static const char *read_key(struct buffer *key, const struct excerpt_cursor *cursor) {
    buffer_truncate(key, 0);
    excerpt_append_string(key, &cursor->key);
    return buffer_text(key);
}

bool job_line_is_chat(const struct excerpt *object) {
    struct excerpt body = job_json_member(object, "body");
    bool has_body = body.text && excerpt_type(&body) == JSON_OBJECT;
    return job_json_member(has_body ? &body : object, "messages").text;
}

static bool is_overridden(const char *name, const json_t *overrides) {
    bool is_length = strcmp(name, "max_completion_tokens") == 0 || strcmp(name, "max_new_tokens") == 0;
    return json_object_get(overrides, is_length ? "max_tokens" : name);
}

static void append_kept(struct buffer *out, const struct excerpt *object, const json_t *overrides,
                        bool is_body) {
    struct buffer key = {0};
    for (struct excerpt_cursor cursor = {.container = object}; excerpt_next(&cursor);) {
        const char *name = read_key(&key, &cursor);
        if (!is_body && strcmp(name, "body") == 0 && excerpt_type(&cursor.value) == JSON_OBJECT) {
            append_kept(out, &cursor.value, overrides, true);
        } else if (!is_overridden(name, overrides)) {
            buffer_append_text(out, ",");
            buffer_append(out, cursor.key.text, cursor.key.length);
            buffer_append_text(out, ":");
            buffer_append(out, cursor.value.text, cursor.value.length);
        }
    }
    buffer_free(&key);
}

void job_line_append_members(struct buffer *out, const struct excerpt *object, json_t *overrides) {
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
