#include "protocol/tool_calls.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "protocol/json_text.h"
#include "protocol/json_tree.h"

enum {
    FRAME_BYTES = 128 /* of the JSON of a call with no name and no arguments */
};

static struct tool_call *add(struct tool_calls *calls, int index) {
    calls->items = memory_grow(calls->items, &calls->capacity, calls->count + 1, sizeof *calls->items);
    calls->items[calls->count] = (struct tool_call){.index = index};
    return &calls->items[calls->count++];
}

void tool_calls_begin(struct tool_calls *calls, int index, const char *id, const char *name) {
    struct tool_call *call = add(calls, index);
    snprintf(call->id, sizeof call->id, "%s", id);
    buffer_append_text(&call->name, name);
    calls->text_bytes += call->name.length;
}

void tool_calls_extend(struct tool_calls *calls, int index, const char *arguments, size_t length) {
    bool is_open = calls->count > 0 && calls->items[calls->count - 1].index == index;
    struct tool_call *call = is_open ? &calls->items[calls->count - 1] : add(calls, index);
    buffer_append(&call->arguments, arguments, length);
    calls->text_bytes += length;
}

void tool_calls_append(struct tool_calls *calls, const struct tool_calls *later) {
    for (size_t i = 0; i < later->count; i++) {
        const struct tool_call *piece = &later->items[i];
        if (piece->id[0]) {
            tool_calls_begin(calls, piece->index, piece->id, buffer_text(&piece->name));
        }
        tool_calls_extend(calls, piece->index, buffer_text(&piece->arguments), piece->arguments.length);
    }
}

void tool_calls_free(struct tool_calls *calls) {
    for (size_t i = 0; i < calls->count; i++) {
        buffer_free(&calls->items[i].name);
        buffer_free(&calls->items[i].arguments);
    }
    free(calls->items);
    *calls = (struct tool_calls){0};
}

void tool_calls_make_id(char id[CALL_ID_LENGTH + 1], const void *key, size_t size) {
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    uint64_t bits = XXH3_64bits(key, size);
    for (int i = 0; i < CALL_ID_LENGTH; i++) {
        id[i] = digits[bits % strlen(digits)];
        bits /= strlen(digits);
    }
    id[CALL_ID_LENGTH] = '\0';
}

void tool_call_write(struct buffer *out, const struct tool_call *call, bool is_piece) {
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

void tool_calls_write_member(struct buffer *out, const struct tool_calls *calls, bool are_pieces) {
    for (size_t i = 0; i < calls->count; i++) {
        buffer_append_text(out, i == 0 ? ",\"tool_calls\":[" : ",");
        tool_call_write(out, &calls->items[i], are_pieces);
    }
    buffer_append_text(out, calls->count > 0 ? "]" : "");
}

size_t tool_calls_json_bytes(const struct tool_calls *calls) {
    return calls->count * FRAME_BYTES + calls->text_bytes * JSON_ESCAPED_BYTE_SIZE;
}

void tool_calls_read(struct tool_calls *calls, const json_t *record) {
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

bool tool_check_name(const json_t *name, struct error *error) {
    size_t length = json_string_length(name);
    return (length > 0 && length <= MAX_TOOL_NAME_BYTES &&
            strspn(json_string_value(name), TOOL_NAME_CHARACTERS) == length) ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "function.name must be 1 to %d letters, digits and characters among _.:/-",
                     MAX_TOOL_NAME_BYTES);
}

bool tool_choice_of_word(enum tool_choice *choice, const json_t *value) {
    static const char *const names[] = {
        [TOOLS_AUTO] = "auto", [TOOLS_NONE] = "none", [TOOLS_REQUIRED] = "required"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_tree_is_word(value, names[i])) {
            *choice = (enum tool_choice)i;
            return true;
        }
    }
    return false;
}
