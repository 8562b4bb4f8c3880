#include "protocol/response.h"

#include <inttypes.h>

#include "protocol/json_text.h"

static const struct delta NOTHING_YET = {0};

static const char *status_of(const struct delta *answer) {
    static const char *const names[] = {
        [FINISH_NONE] = "in_progress",     [FINISH_STOP] = "completed",   [FINISH_LENGTH] = "incomplete",
        [FINISH_CANCELLED] = "incomplete", [FINISH_ERROR] = "incomplete",
    };
    return names[answer->finish];
}

static void write_text(struct buffer *out, const char *name, const struct delta *delta) {
    buffer_format(out, ",\"%s\":", name);
    json_text_append_string(out, buffer_text(&delta->text), delta->text.length);
    buffer_format(out, ",\"logprobs\":[%s]", buffer_text(&delta->logprobs));
}

static void write_part(struct buffer *out, const struct delta *answer) {
    buffer_append_text(out, "{\"type\":\"output_text\",\"annotations\":[]");
    write_text(out, "text", answer);
    buffer_append_text(out, "}");
}

static void write_item(struct buffer *out, const struct response *response, const struct delta *answer) {
    buffer_format(
        out, "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\",\"status\":\"%s\",\"content\":[",
        response->head->id, status_of(answer));
    if (answer != &NOTHING_YET) {
        write_part(out, answer);
    }
    buffer_append_text(out, "]}");
}

static void write_usage(struct buffer *out, const struct usage *usage) {
    buffer_format(out,
                  ",\"usage\":{\"input_tokens\":%" PRId64
                  ",\"input_tokens_details\":{\"cached_tokens\":%" PRId64
                  ",\"cache_write_tokens\":0},\"output_tokens\":%" PRId64
                  ",\"output_tokens_details\":{\"reasoning_tokens\":0},\"total_tokens\":%" PRId64 "}",
                  usage->prompt_tokens, usage->cached_tokens, usage->completion_tokens,
                  usage->prompt_tokens + usage->completion_tokens);
}

void response_write(struct buffer *out, const struct response *response, const struct delta *answer,
                    const struct outcome *outcome) {
    const struct reply_head *head = response->head;
    buffer_format(out, "{\"object\":\"response\",\"created_at\":%" PRId64, head->created_s);
    json_text_append_member(out, "id", head->id);
    json_text_append_member(out, "model", head->model);
    json_text_append_member(out, "status",
                            answer->finish == FINISH_CANCELLED ? "cancelled" : status_of(answer));
    buffer_format(out, ",\"error\":null,\"incomplete_details\":%s",
                  answer->finish == FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    buffer_append_text(
        out, ",\"tools\":[],\"tool_choice\":\"auto\",\"parallel_tool_calls\":false,\"store\":false");
    buffer_format(out, "%s,\"output\":[", response->echoed);
    if (outcome) {
        write_item(out, response, answer);
    }
    buffer_append_text(out, "]");
    if (outcome) {
        write_usage(out, &outcome->usage);
        reply_write_warnings(out, outcome);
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
                                 const struct delta *answer, const struct outcome *outcome) {
    begin_event(out, response, type);
    buffer_append_text(out, ",\"response\":");
    response_write(out, response, answer, outcome);
    end_event(out);
}

static void write_item_event(struct buffer *out, struct response *response, const char *type,
                             const struct delta *answer) {
    begin_event(out, response, type);
    buffer_append_text(out, ",\"output_index\":0,\"item\":");
    write_item(out, response, answer);
    end_event(out);
}

static void begin_content_event(struct buffer *out, struct response *response, const char *type) {
    begin_event(out, response, type);
    buffer_format(out, ",\"item_id\":\"msg_%s\",\"output_index\":0,\"content_index\":0", response->head->id);
}

static void write_part_event(struct buffer *out, struct response *response, const char *type,
                             const struct delta *answer) {
    begin_content_event(out, response, type);
    buffer_append_text(out, ",\"part\":");
    write_part(out, answer);
    end_event(out);
}

void response_write_delta(struct buffer *out, struct response *response, const struct delta *delta) {
    if (response->event_count == 0) {
        write_response_event(out, response, "response.created", &NOTHING_YET, NULL);
        write_response_event(out, response, "response.in_progress", &NOTHING_YET, NULL);
        write_item_event(out, response, "response.output_item.added", &NOTHING_YET);
        write_part_event(out, response, "response.content_part.added", &NOTHING_YET);
    }
    if (delta->text.length > 0 || delta->logprobs.length > 0) {
        begin_content_event(out, response, "response.output_text.delta");
        write_text(out, "delta", delta);
        end_event(out);
    }
}

/* An answer that was cut short ends in response.completed too, since the stream helper of OpenAI's own
 * package gives a final response for no other event. */
void response_write_end(struct buffer *out, struct response *response, const struct delta *answer,
                        const struct outcome *outcome) {
    begin_content_event(out, response, "response.output_text.done");
    write_text(out, "text", answer);
    end_event(out);
    write_part_event(out, response, "response.content_part.done", answer);
    write_item_event(out, response, "response.output_item.done", answer);
    write_response_event(out, response, "response.completed", answer, outcome);
}

/* The API documents the cause at the top of the event; OpenAI's clients raise only what is under `error`. */
void response_write_error(struct buffer *out, struct response *response, const char *code,
                          const char *message) {
    struct buffer cause = {0};
    buffer_append_text(&cause, "\"param\":null");
    json_text_append_member(&cause, "code", code);
    json_text_append_member(&cause, "message", message);
    begin_event(out, response, "error");
    buffer_format(out, ",%s,\"error\":{%s}", cause.data, cause.data);
    end_event(out);
    buffer_free(&cause);
}
