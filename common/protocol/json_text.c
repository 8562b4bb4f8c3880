#include "protocol/json_text.h"

#include <string.h>

#include "base/text.h"
#include "base/wide_json.h"

void json_text_append(struct buffer *out, const json_t *value) {
    wide_json_dump(out, value, JSON_COMPACT);
}

void json_text_append_string(struct buffer *out, const char *text, size_t length) {
    json_t *string = json_stringn_nocheck(text, length);
    json_text_append(out, string);
    json_decref(string);
}

void json_text_append_member(struct buffer *out, const char *name, const char *text) {
    buffer_format(out, ",\"%s\":", name);
    json_text_append_string(out, text, strlen(text));
}

void json_text_join(struct buffer *list, const struct buffer *more) {
    buffer_append_text(list, list->length > 0 && more->length > 0 ? "," : "");
    buffer_append(list, buffer_text(more), more->length);
}

void json_text_append_tokens(struct buffer *out, const int32_t *ids, size_t count) {
    buffer_append_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        buffer_format(out, i == 0 ? "%d" : ",%d", ids[i]);
    }
    buffer_append_text(out, "]");
}

void json_text_append_token(struct buffer *out, const struct buffer *bytes, bool as_bytes) {
    if (!as_bytes && text_is_valid(buffer_text(bytes), bytes->length)) {
        json_text_append_string(out, buffer_text(bytes), bytes->length);
        return;
    }
    buffer_append_text(out, "\"bytes:");
    for (size_t i = 0; i < bytes->length; i++) {
        buffer_format(out, "\\\\x%02x", (unsigned char)bytes->data[i]);
    }
    buffer_append_text(out, "\"");
}
