#include "http/endpoints/response_item.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "protocol/json_text.h"

static const struct {
    const char *text_name;
    const char *member_name;
    const char *members; /* that every such item has */
} KINDS[] = {
    [ITEM_REASONING] = {"reasoning_text", "text", "\"type\":\"reasoning\",\"summary\":[]"},
    [ITEM_MESSAGE] = {"output_text", "text", "\"type\":\"message\",\"role\":\"assistant\""},
    [ITEM_CALL] = {"function_call_arguments", "arguments", "\"type\":\"function_call\""},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call_input", "input", "\"type\":\"custom_tool_call\""},
};

void response_note_tool(json_t **tools, const char *function, size_t namespace_length, bool is_custom) {
    *tools = *tools ? *tools : json_object();
    json_object_set_new(*tools, function, json_pack("[ib]", (int)namespace_length, is_custom));
}

void response_item_set_call(struct response_item *item, const struct tool_call *call, const json_t *tools) {
    const char *function = buffer_text(&call->name);
    int namespace_length = 0;
    int is_custom = false;
    json_unpack(json_object_get(tools, function), "[ib]", &namespace_length, &is_custom);
    item->kind = is_custom ? ITEM_CUSTOM_CALL : ITEM_CALL;
    item->call_id = memory_copy_text(call->id);
    item->name = memory_copy_text(namespace_length > 0 ? function + namespace_length + 1 : function);
    item->namespace = namespace_length > 0 ? memory_format("%.*s", namespace_length, function) : NULL;
}

void response_item_take_input(struct buffer *input, struct response_item *item) {
    json_t *arguments = wide_json_load(buffer_text(&item->text), item->text.length, JSON_ALLOW_NUL, NULL);
    const json_t *text = json_object_get(arguments, "input");
    if (json_is_string(text)) {
        buffer_append(input, json_string_value(text), json_string_length(text));
    } else {
        buffer_append(input, buffer_text(&item->text), item->text.length);
    }
    buffer_free(&item->text);
    json_decref(arguments);
}

const char *response_item_member_name(enum item_kind kind) {
    return KINDS[kind].member_name;
}

const char *response_item_text_name(enum item_kind kind) {
    return KINDS[kind].text_name;
}

void response_item_write_text(struct buffer *out, enum item_kind kind, const char *name,
                              const struct buffer *text, const struct buffer *logprobs) {
    buffer_format(out, ",\"%s\":", name);
    json_text_append_string(out, buffer_text(text), text->length);
    if (kind == ITEM_MESSAGE) {
        buffer_format(out, ",\"logprobs\":[%s]", buffer_text(logprobs));
    }
}

void response_item_write_part(struct buffer *out, const struct response_item *item) {
    buffer_format(out, "{\"type\":\"%s\"%s", KINDS[item->kind].text_name,
                  item->kind == ITEM_MESSAGE ? ",\"annotations\":[]" : "");
    response_item_write_text(out, item->kind, "text", &item->text, &item->logprobs);
    buffer_append_text(out, "}");
}

void response_item_write(struct buffer *out, const struct response_item *item) {
    buffer_format(out, "{\"id\":\"%s\",%s,\"status\":\"%s\"", item->id, KINDS[item->kind].members,
                  item->status ? item->status : "in_progress");
    if (item->name) {
        json_text_append_member(out, "call_id", item->call_id);
        json_text_append_member(out, "name", item->name);
        if (item->namespace) {
            json_text_append_member(out, "namespace", item->namespace);
        }
        response_item_write_text(out, item->kind, KINDS[item->kind].member_name, &item->text, NULL);
    } else {
        buffer_append_text(out, ",\"content\":[");
        if (item->status) {
            response_item_write_part(out, item);
        }
        buffer_append_text(out, "]");
    }
    buffer_append_text(out, "}");
}

void response_item_free(struct response_item *item) {
    buffer_free(&item->text);
    buffer_free(&item->logprobs);
    free(item->id);
    free(item->call_id);
    free(item->name);
    free(item->namespace);
}
