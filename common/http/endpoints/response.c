/* Writes an answer of OpenAI's Responses API: whole, or as SSE events. */

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "http/endpoints/responder.h"
#include "protocol/json_text.h"

enum item_kind {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_CALL,
    ITEM_CUSTOM_CALL,
};

struct response_item {
    enum item_kind kind;
    char *id;
    const char *status; /* NULL while it is in progress */
    struct buffer text; /* of a call, its arguments */
    struct buffer logprobs;
    char *call_id;
    char *name;      /* NULL unless it is a call */
    char *namespace; /* or NULL */
};

static const struct {
    const char *text_name;   /* how events name its text */
    const char *member_name; /* the member that has the whole text */
    const char *members;     /* that every such item has */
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

/* Makes the item a call of the tool that the called function stands for. */
static void item_set_call(struct response_item *item, const struct tool_call *call, const json_t *tools) {
    const char *function = buffer_text(&call->name);
    int namespace_length = 0;
    int is_custom = false;
    json_unpack(json_object_get(tools, function), "[ib]", &namespace_length, &is_custom);
    item->kind = is_custom ? ITEM_CUSTOM_CALL : ITEM_CALL;
    item->call_id = memory_copy_text(call->id);
    item->name = memory_copy_text(namespace_length > 0 ? function + namespace_length + 1 : function);
    item->namespace = namespace_length > 0 ? memory_format("%.*s", namespace_length, function) : NULL;
}

/* Takes a custom tool's text out of the arguments that it came in. Where there is none, they are the text. */
static void item_take_input(struct buffer *input, struct response_item *item) {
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

/* Appends `,"name":text`, and for a message the log-probabilities. */
static void item_write_text(struct buffer *out, enum item_kind kind, const char *name,
                            const struct buffer *text, const struct buffer *logprobs) {
    buffer_format(out, ",\"%s\":", name);
    json_text_append_string(out, buffer_text(text), text->length);
    if (kind == ITEM_MESSAGE) {
        buffer_format(out, ",\"logprobs\":[%s]", buffer_text(logprobs));
    }
}

/* The one part of a message or of reasoning. */
static void item_write_part(struct buffer *out, const struct response_item *item) {
    buffer_format(out, "{\"type\":\"%s\"%s", KINDS[item->kind].text_name,
                  item->kind == ITEM_MESSAGE ? ",\"annotations\":[]" : "");
    item_write_text(out, item->kind, "text", &item->text, &item->logprobs);
    buffer_append_text(out, "}");
}

static void item_write(struct buffer *out, const struct response_item *item) {
    buffer_format(out, "{\"id\":\"%s\",%s,\"status\":\"%s\"", item->id, KINDS[item->kind].members,
                  item->status ? item->status : "in_progress");
    if (item->name) {
        json_text_append_member(out, "call_id", item->call_id);
        json_text_append_member(out, "name", item->name);
        if (item->namespace) {
            json_text_append_member(out, "namespace", item->namespace);
        }
        item_write_text(out, item->kind, KINDS[item->kind].member_name, &item->text, NULL);
    } else {
        buffer_append_text(out, ",\"content\":[");
        if (item->status) {
            item_write_part(out, item);
        }
        buffer_append_text(out, "]");
    }
    buffer_append_text(out, "}");
}

static void item_free(struct response_item *item) {
    buffer_free(&item->text);
    buffer_free(&item->logprobs);
    free(item->id);
    free(item->call_id);
    free(item->name);
    free(item->namespace);
}

static const char *status_of(enum finish_reason finish) {
    static const char *const names[] = {
        [FINISH_NONE] = "in_progress",     [FINISH_STOP] = "completed",       [FINISH_LENGTH] = "incomplete",
        [FINISH_TOOL_CALLS] = "completed", [FINISH_CANCELLED] = "incomplete", [FINISH_ERROR] = "incomplete",
    };
    return names[finish];
}

static void write_usage(struct buffer *out, const struct usage *usage, int64_t reasoning_tokens) {
    buffer_format(
        out,
        ",\"usage\":{\"input_tokens\":%" PRId64 ",\"input_tokens_details\":{\"cached_tokens\":%" PRId64
        ",\"cache_write_tokens\":0},\"output_tokens\":%" PRId64
        ",\"output_tokens_details\":{\"reasoning_tokens\":%" PRId64 "},\"total_tokens\":%" PRId64 "}",
        usage->prompt_tokens, usage->cached_tokens, usage->completion_tokens, reasoning_tokens,
        usage->prompt_tokens + usage->completion_tokens);
}

/* `outcome` is NULL while it is in progress. */
static void write_object(struct buffer *out, const struct response *response, const struct outcome *outcome) {
    const struct reply_head *head = response->head;
    enum finish_reason finish = response->finish;
    buffer_format(out, "{\"object\":\"response\",\"created_at\":%" PRId64, head->created_s);
    json_text_append_member(out, "id", head->id);
    json_text_append_member(out, "model", head->model);
    json_text_append_member(out, "status", finish == FINISH_CANCELLED ? "cancelled" : status_of(finish));
    buffer_format(out, ",\"error\":null,\"incomplete_details\":%s",
                  finish == FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    buffer_append_text(out, ",\"store\":false");
    buffer_append_text(out, response->echoed); /* perhaps megabytes, which formatting would pass over twice */
    buffer_append_text(out, ",\"output\":[");
    for (size_t i = 0; i < response->item_count; i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        item_write(out, &response->items[i]);
    }
    buffer_append_text(out, "]");
    if (outcome) {
        write_usage(out, &outcome->usage, response->reasoning_tokens);
        reply_write_remarks(out, outcome);
    }
    buffer_append_text(out, "}");
}

static void begin_event(struct buffer *out, struct response *response, const char *type) {
    buffer_format(out, "event: %s\ndata: {\"type\":\"%s\",\"sequence_number\":%" PRId64, type, type,
                  response->event_count++);
}

static void end_event(struct buffer *out) {
    buffer_append_text(out, "}\n\n");
}

static void write_response_event(struct buffer *out, struct response *response, const char *type,
                                 const struct outcome *outcome) {
    begin_event(out, response, type);
    buffer_append_text(out, ",\"response\":");
    write_object(out, response, outcome);
    end_event(out);
}

static struct response_item *last_item(const struct response *response) {
    return &response->items[response->item_count - 1];
}

static bool is_writing(const struct response *response, enum item_kind kind) {
    return response->item_count > 0 && last_item(response)->kind == kind;
}

static void write_item_event(struct buffer *out, struct response *response, const char *type) {
    begin_event(out, response, type);
    buffer_format(out, ",\"output_index\":%zu,\"item\":", response->item_count - 1);
    item_write(out, last_item(response));
    end_event(out);
}

static void begin_content_event(struct buffer *out, struct response *response, const char *subject,
                                const char *step) {
    const struct response_item *item = last_item(response);
    char type[64];
    snprintf(type, sizeof type, "response.%s.%s", subject, step);
    begin_event(out, response, type);
    buffer_format(out, ",\"item_id\":\"%s\",\"output_index\":%zu%s", item->id, response->item_count - 1,
                  item->name ? "" : ",\"content_index\":0");
}

static void write_part_event(struct buffer *out, struct response *response, const char *step) {
    if (!last_item(response)->name) {
        begin_content_event(out, response, "content_part", step);
        buffer_append_text(out, ",\"part\":");
        item_write_part(out, last_item(response));
        end_event(out);
    }
}

static void extend_item(struct buffer *out, struct response *response, const struct buffer *text) {
    struct response_item *item = last_item(response);
    begin_content_event(out, response, KINDS[item->kind].text_name, "delta");
    item_write_text(out, item->kind, "delta", text, &response->logprobs);
    end_event(out);
    buffer_append(&item->text, buffer_text(text), text->length);
    if (item->kind == ITEM_MESSAGE) {
        json_text_join(&item->logprobs, &response->logprobs);
        buffer_truncate(&response->logprobs, 0);
    }
}

static void close_item(struct buffer *out, struct response *response, enum finish_reason finish) {
    struct response_item *item = last_item(response);
    if (item->kind == ITEM_CUSTOM_CALL) {
        struct buffer input = {0};
        item_take_input(&input, item);
        extend_item(out, response, &input);
        buffer_free(&input);
    }
    item->status = status_of(finish);
    begin_content_event(out, response, KINDS[item->kind].text_name, "done");
    item_write_text(out, item->kind, KINDS[item->kind].member_name, &item->text, &item->logprobs);
    if (item->kind == ITEM_CALL) {
        json_text_append_member(out, "name", item->name);
    }
    end_event(out);
    write_part_event(out, response, "done");
    write_item_event(out, response, "response.output_item.done");
}

/* `call` is NULL for the other kinds. */
static void open_item(struct buffer *out, struct response *response, enum item_kind kind,
                      const struct tool_call *call) {
    static const char *const prefixes[] = {
        [ITEM_REASONING] = "rs", [ITEM_MESSAGE] = "msg", [ITEM_CALL] = "fc", [ITEM_CUSTOM_CALL] = "ctc"};
    size_t index = response->item_count;
    if (index > 0) {
        close_item(out, response, FINISH_STOP);
    }
    struct response_item item = {kind};
    if (call) {
        item_set_call(&item, call, response->converted_tools);
    }
    item.id = memory_format("%s_%s_%zu", prefixes[item.kind], response->head->id, index);
    response->items = memory_grow(response->items, &response->capacity, index + 1, sizeof *response->items);
    response->items[response->item_count++] = item;
    write_item_event(out, response, "response.output_item.added");
    write_part_event(out, response, "added");
}

static void add_piece(struct buffer *out, struct response *response, const struct piece_cursor *piece) {
    static const enum item_kind kinds[] = {
        [PIECE_REASONING] = ITEM_REASONING, [PIECE_TEXT] = ITEM_MESSAGE, [PIECE_CALL] = ITEM_CALL};
    enum item_kind kind = kinds[piece->kind];
    if (piece->new_call || (kind != ITEM_CALL && !is_writing(response, kind))) {
        open_item(out, response, kind, piece->new_call);
    }
    if (is_writing(response, ITEM_CUSTOM_CALL)) { /* its text is known once its arguments are whole */
        buffer_append(&last_item(response)->text, buffer_text(piece->text), piece->text->length);
    } else if (is_writing(response, kind) && piece->text->length > 0) {
        extend_item(out, response, piece->text);
    }
}

void response_write_delta(struct buffer *out, struct responder *responder, size_t choice,
                          const struct delta *delta) {
    (void)choice;
    struct response *response = &responder->response;
    if (response->event_count == 0) {
        write_response_event(out, response, "response.created", NULL);
        write_response_event(out, response, "response.in_progress", NULL);
    }
    json_text_join(&response->logprobs, &delta->logprobs);
    response->reasoning_tokens += delta->reasoning_tokens;
    struct piece_cursor piece = {delta};
    while (pieces_next(&piece)) {
        add_piece(out, response, &piece);
    }
    response->finish = delta->finish != FINISH_NONE ? delta->finish : response->finish;
}

static void close_output(struct buffer *out, struct response *response) {
    response->finish = response->finish != FINISH_NONE ? response->finish : FINISH_CANCELLED;
    if (response->item_count == 0) {
        open_item(out, response, ITEM_MESSAGE, NULL);
    }
    if (response->logprobs.length > 0 && is_writing(response, ITEM_MESSAGE)) {
        extend_item(out, response, &(struct buffer){0});
    }
    close_item(out, response, response->finish);
}

void response_write_end(struct buffer *out, struct responder *responder) {
    struct response *response = &responder->response;
    close_output(out, response);
    bool is_whole = response->finish == FINISH_STOP || response->finish == FINISH_TOOL_CALLS;
    write_response_event(out, response, is_whole ? "response.completed" : "response.incomplete",
                         &responder->outcome);
}

void response_write(struct buffer *out, struct responder *responder) {
    struct response *response = &responder->response;
    struct buffer unwanted_events = {0};
    response->event_count = 1; /* spares the opening events, which repeat the request */
    response_write_delta(&unwanted_events, responder, 0, responder_answer(responder, 0));
    close_output(&unwanted_events, response);
    buffer_free(&unwanted_events);
    write_object(out, response, &responder->outcome);
}

void response_free(struct response *response) {
    for (size_t i = 0; i < response->item_count; i++) {
        item_free(&response->items[i]);
    }
    free(response->items);
    buffer_free(&response->logprobs);
}

/* The API documents the cause at the top of the event; OpenAI's clients raise only what is under `error`. */
void response_write_error(struct buffer *out, struct responder *responder, int status, const char *code,
                          const char *message) {
    (void)status;
    struct buffer cause = {0};
    buffer_append_text(&cause, "\"param\":null");
    json_text_append_member(&cause, "code", code);
    json_text_append_member(&cause, "message", message);
    begin_event(out, &responder->response, "error");
    buffer_format(out, ",%s,\"error\":{%s}", cause.data, cause.data);
    end_event(out);
    buffer_free(&cause);
}
