#include "protocol/response_item.h"

#include <stdlib.h>

#include "protocol/json_text.h"

static const struct {
    const char *text_name;
    const char *members; /* that every such item has */
} KINDS[] = {
    [ITEM_REASONING] = {"reasoning_text", "\"type\":\"reasoning\",\"summary\":[]"},
    [ITEM_MESSAGE] = {"output_text", "\"type\":\"message\",\"role\":\"assistant\""},
    [ITEM_CALL] = {"function_call_arguments", "\"type\":\"function_call\""},
};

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
    if (item->kind == ITEM_CALL) {
        json_text_append_member(out, "call_id", item->call_id);
        json_text_append_member(out, "name", item->name);
        response_item_write_text(out, item->kind, "arguments", &item->text, NULL);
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
}
