#include "protocol/call_json.h"

#include <string.h>

#include "protocol/json_text.h"

enum {
    FRAME_BYTES = 128 /* of a call with no name and no arguments */
};

void call_json_write(struct buffer *out, const struct tool_call *call, bool is_piece) {
    buffer_append_text(out, "{");
    if (is_piece) {
        buffer_format(out, "\"index\":%d,", call->index);
    }
    if (call->id[0]) {
        buffer_append_text(out, "\"id\":");
        json_text_append_string(out, call->id, strlen(call->id));
        buffer_append_text(out, ",\"type\":\"function\",\"function\":{\"name\":");
        json_text_append_string(out, buffer_text(&call->name), call->name.length);
    }
    buffer_append_text(out, call->id[0] ? ",\"arguments\":" : "\"function\":{\"arguments\":");
    json_text_append_string(out, buffer_text(&call->arguments), call->arguments.length);
    buffer_append_text(out, "}}");
}

void call_json_write_member(struct buffer *out, const struct tool_calls *calls, bool are_pieces) {
    for (size_t i = 0; i < calls->count; i++) {
        buffer_append_text(out, i == 0 ? ",\"tool_calls\":[" : ",");
        call_json_write(out, &calls->items[i], are_pieces);
    }
    buffer_append_text(out, calls->count > 0 ? "]" : "");
}

size_t call_json_bytes(const struct tool_calls *calls) {
    return calls->count * FRAME_BYTES + calls->text_bytes * JSON_ESCAPED_BYTE_SIZE;
}

void call_json_read(struct tool_calls *calls, const json_t *record) {
    const json_t *pieces = json_object_get(record, "tool_calls");
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        int index = 0;
        const char *id = "";
        const char *name = "";
        const char *arguments = "";
        size_t length = 0;
        if (json_unpack(json_array_get(pieces, i), "{si s?s s{s?s s?s%}}", "index", &index, "id", &id,
                        "function", "name", &name, "arguments", &arguments, &length) != 0) {
            continue;
        }
        if (strlen(id) == CALL_ID_LENGTH) {
            tool_calls_begin(calls, index, id, name);
        }
        tool_calls_extend(calls, index, arguments, length);
    }
}
