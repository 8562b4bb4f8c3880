/* Writes an answer of Anthropic's Messages API: whole, or as SSE events. */

#include <inttypes.h>

#include "base/memory.h"
#include "http/endpoints/responder.h"
#include "protocol/json_slice.h"
#include "protocol/json_text.h"

static const struct {
    const char *type; /* which also names its text, except in a call */
    const char *delta_type;
    const char *delta_name;
} BLOCKS[] = {
    [PIECE_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [PIECE_TEXT] = {"text", "text_delta", "text"},
    [PIECE_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* Clients keep only signed thinking, and send the signature back, so it carries what was not shown. */
static void write_signature(struct buffer *out, struct anthropic_message *message) {
    struct buffer signature = {0};
    buffer_append_text(&signature, ANTHROPIC_SIGNATURE);
    buffer_append(&signature, buffer_text(&message->omitted), message->omitted.length);
    buffer_append_text(out, ",\"signature\":");
    json_text_append_string(out, signature.data, signature.length);
    buffer_free(&signature);
    buffer_free(&message->omitted);
}

/* Appends `,"name":text`. Thinking that is omitted is kept for the signature instead. */
static void write_text(struct buffer *out, struct anthropic_message *message, const char *name,
                       enum piece_kind kind, const struct buffer *text) {
    bool is_omitted = kind == PIECE_REASONING && message->omits_thinking;
    if (is_omitted) {
        buffer_append(&message->omitted, buffer_text(text), text->length);
    }
    buffer_format(out, ",\"%s\":", name);
    json_text_append_string(out, buffer_text(text), is_omitted ? 0 : text->length);
}

/* A call's text is its input, as JSON. The block that opens a stream's has no text. */
static void write_block(struct buffer *out, struct anthropic_message *message,
                        const struct piece_cursor *piece, const struct buffer *text) {
    buffer_format(out, "{\"type\":\"%s\"", BLOCKS[piece->kind].type);
    if (piece->new_call) {
        json_text_append_member(out, "id", piece->new_call->id);
        json_text_append_member(out, "name", buffer_text(&piece->new_call->name));
        buffer_format(out, ",\"input\":%s", text->length > 0 ? text->data : "{}");
    } else {
        write_text(out, message, BLOCKS[piece->kind].type, piece->kind, text);
    }
    if (piece->kind == PIECE_REASONING && text->length > 0) {
        write_signature(out, message);
    } else if (piece->kind == PIECE_REASONING) {
        buffer_append_text(out, ",\"signature\":\"\"");
    }
    buffer_append_text(out, "}");
}

/* Leaves the object and its content open. */
static void write_head(struct buffer *out, const struct anthropic_message *message) {
    buffer_append_text(out, "{\"type\":\"message\",\"role\":\"assistant\"");
    json_text_append_member(out, "id", message->head->id);
    json_text_append_member(out, "model", message->head->model);
    buffer_append_text(out, ",\"content\":[");
}

/* A job that was cancelled has no reason that this API knows. */
static void write_stop(struct buffer *out, const struct anthropic_message *message,
                       const struct usage *usage) {
    bool has_sequence = buffer_text(&message->stop_reason)[0] == '"';
    const char *reason = "null";
    if (message->finish == FINISH_TOOL_CALLS) {
        reason = "\"tool_use\"";
    } else if (message->finish == FINISH_STOP) {
        reason = has_sequence ? "\"stop_sequence\"" : "\"end_turn\"";
    } else if (message->finish == FINISH_LENGTH) {
        bool is_early = (double)usage->completion_tokens < message->max_tokens;
        reason = is_early ? "\"model_context_window_exceeded\"" : "\"max_tokens\"";
    }
    buffer_format(out, "\"stop_reason\":%s,\"stop_sequence\":%s", reason,
                  has_sequence && message->finish == FINISH_STOP ? message->stop_reason.data : "null");
}

/* In this API, input_tokens are only those that were not cached. */
static void write_usage(struct buffer *out, const struct anthropic_message *message,
                        const struct outcome *outcome) {
    const struct usage *usage = &outcome->usage;
    buffer_format(out,
                  ",\"usage\":{\"input_tokens\":%" PRId64 ",\"cache_read_input_tokens\":%" PRId64
                  ",\"cache_creation_input_tokens\":0,\"output_tokens\":%" PRId64
                  ",\"output_tokens_details\":{\"thinking_tokens\":%" PRId64 "}}",
                  usage->prompt_tokens - usage->cached_tokens, usage->cached_tokens, usage->completion_tokens,
                  message->reasoning_tokens);
    reply_write_remarks(out, outcome);
}

static void write_tail(struct buffer *out, const struct anthropic_message *message,
                       const struct outcome *outcome) {
    buffer_append_text(out, "],");
    write_stop(out, message, &outcome->usage);
    write_usage(out, message, outcome);
    buffer_append_text(out, "}");
}

static void note_delta(struct anthropic_message *message, const struct delta *delta) {
    message->reasoning_tokens += delta->reasoning_tokens;
    if (delta->finish != FINISH_NONE && message->finish == FINISH_NONE) {
        message->finish = delta->finish;
        buffer_append_text(&message->stop_reason, buffer_text(&delta->stop_reason));
    }
}

/* `input` must be an object, so arguments that are cut off or wrong have a place only in a warning. */
static void write_whole_call(struct buffer *out, struct anthropic_message *message,
                             const struct piece_cursor *piece, struct outcome *outcome) {
    struct json_slice object;
    struct error error;
    struct buffer input = {0};
    if (json_slice_scan_object(&object, buffer_text(piece->text), piece->text->length, &error)) {
        json_slice_append_compact(&input, &object);
    } else {
        json_array_append_new(outcome->warnings,
                              json_sprintf("the input of the call %s is no JSON object: %s",
                                           piece->new_call->id, buffer_text(piece->text)));
    }
    write_block(out, message, piece, &input);
    buffer_free(&input);
}

void anthropic_write(struct buffer *out, struct responder *responder) {
    struct anthropic_message *message = &responder->message;
    const struct delta *answer = responder_answer(responder, 0);
    note_delta(message, answer);
    write_head(out, message);
    struct piece_cursor piece = {answer};
    while (pieces_next(&piece)) {
        buffer_append_text(out, message->block_count++ > 0 ? "," : "");
        if (piece.new_call) {
            write_whole_call(out, message, &piece, &responder->outcome);
        } else {
            write_block(out, message, &piece, piece.text);
        }
    }
    write_tail(out, message, &responder->outcome);
}

static void begin_event(struct buffer *out, const char *type) {
    buffer_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void begin_block_event(struct buffer *out, const struct anthropic_message *message, const char *type) {
    begin_event(out, type);
    buffer_format(out, ",\"index\":%zu", message->block_count - 1);
}

static void end_event(struct buffer *out) {
    buffer_append_text(out, "}\n\n");
}

static void close_block(struct buffer *out, struct anthropic_message *message) {
    if (message->block_count == 0) {
        return;
    }
    if (message->open_kind == PIECE_REASONING) {
        begin_block_event(out, message, "content_block_delta");
        buffer_append_text(out, ",\"delta\":{\"type\":\"signature_delta\"");
        write_signature(out, message);
        buffer_append_text(out, "}");
        end_event(out);
    }
    begin_block_event(out, message, "content_block_stop");
    end_event(out);
}

static void write_piece(struct buffer *out, struct anthropic_message *message,
                        const struct piece_cursor *piece) {
    bool is_open = message->block_count > 0 && message->open_kind == piece->kind;
    if (piece->new_call || (!is_open && piece->kind != PIECE_CALL)) {
        close_block(out, message);
        message->block_count++;
        message->open_kind = piece->kind;
        is_open = true;
        begin_block_event(out, message, "content_block_start");
        buffer_append_text(out, ",\"content_block\":");
        write_block(out, message, piece, &(struct buffer){0});
        end_event(out);
    }
    if (is_open && piece->text->length > 0) {
        begin_block_event(out, message, "content_block_delta");
        buffer_format(out, ",\"delta\":{\"type\":\"%s\"", BLOCKS[piece->kind].delta_type);
        write_text(out, message, BLOCKS[piece->kind].delta_name, piece->kind, piece->text);
        buffer_append_text(out, "}");
        end_event(out);
    }
}

void anthropic_write_delta(struct buffer *out, struct responder *responder, size_t choice,
                           const struct delta *delta) {
    (void)choice;
    struct anthropic_message *message = &responder->message;
    const struct usage *usage = &responder->known_usage;
    if (!message->has_begun) {
        message->has_begun = true;
        begin_event(out, "message_start");
        buffer_append_text(out, ",\"message\":");
        write_head(out, message);
        write_tail(out, message,
                   &(struct outcome){.usage = {.prompt_tokens = usage->prompt_tokens,
                                               .cached_tokens = usage->cached_tokens}});
        end_event(out);
    }
    note_delta(message, delta);
    struct piece_cursor piece = {delta};
    while (pieces_next(&piece)) {
        write_piece(out, message, &piece);
    }
}

void anthropic_write_end(struct buffer *out, struct responder *responder) {
    struct anthropic_message *message = &responder->message;
    const struct outcome *outcome = &responder->outcome;
    responder->known_usage = outcome->usage;
    anthropic_write_delta(out, responder, 0, &(struct delta){0});
    close_block(out, message);
    begin_event(out, "message_delta");
    buffer_append_text(out, ",\"delta\":{");
    write_stop(out, message, &outcome->usage);
    buffer_append_text(out, "}");
    write_usage(out, message, outcome);
    end_event(out);
    begin_event(out, "message_stop");
    end_event(out);
}

static const char *error_type(int status) {
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {404, "not_found_error"},  {408, "timeout_error"},
        {413, "request_too_large"},    {429, "rate_limit_error"}, {500, "api_error"},
        {503, "overloaded_error"},     {504, "timeout_error"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].status == status) {
            return types[i].type;
        }
    }
    return "invalid_request_error";
}

void anthropic_write_error(struct buffer *out, int status, const char *code, const char *message) {
    buffer_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\"", error_type(status));
    json_text_append_member(out, "message", message);
    json_text_append_member(out, "code", code);
    buffer_append_text(out, "}}");
}

void anthropic_write_error_event(struct buffer *out, struct responder *responder, int status,
                                 const char *code, const char *message) {
    (void)responder;
    buffer_append_text(out, "event: error\ndata: ");
    anthropic_write_error(out, status, code, message);
    buffer_append_text(out, "\n\n");
}
