#include "http/dialect.h"

#include <string.h>

#include "base/memory.h"
#include "http/prompt_answers.h"
#include "protocol/json_text.h"
#include "protocol/score_request.h"

static void write_reply(struct buffer *out, struct rendering *rendering) {
    reply_write(out, &rendering->reply, &rendering->head, &rendering->outcome);
}

static void write_chunk(struct buffer *out, struct rendering *rendering, size_t choice,
                        const struct delta *delta) {
    buffer_append_text(out, "data: ");
    reply_write_chunk(out, &rendering->reply, &rendering->head, choice, delta, &rendering->outcome);
    rendering->has_said_inexact = rendering->outcome.is_inexact;
    buffer_append_text(out, "\n\n");
}

static void write_last_chunks(struct buffer *out, struct rendering *rendering) {
    if (rendering->outcome.is_inexact && !rendering->has_said_inexact) {
        write_chunk(out, rendering, 0, &(struct delta){0}); /* clients expect a choice in each chunk */
    }
    if (rendering->include_usage) {
        buffer_append_text(out, "data: ");
        reply_write_usage_chunk(out, &rendering->head, &rendering->outcome);
        buffer_append_text(out, "\n\n");
    }
    buffer_append_text(out, "data: [DONE]\n\n");
}

static void write_error_chunk(struct buffer *out, struct rendering *rendering, int status, const char *code,
                              const char *message) {
    (void)rendering;
    buffer_append_text(out, "data: ");
    reply_write_error(out, status, code, message);
    buffer_append_text(out, "\n\ndata: [DONE]\n\n");
}

static void write_response(struct buffer *out, struct rendering *rendering) {
    response_write(out, &rendering->response, rendering_answer(rendering, 0), &rendering->outcome);
}

static void write_response_delta(struct buffer *out, struct rendering *rendering, size_t choice,
                                 const struct delta *delta) {
    (void)choice;
    response_write_delta(out, &rendering->response, delta);
}

static void write_response_end(struct buffer *out, struct rendering *rendering) {
    response_write_end(out, &rendering->response, &rendering->outcome);
}

static void write_response_error(struct buffer *out, struct rendering *rendering, int status,
                                 const char *code, const char *message) {
    (void)status;
    response_write_error(out, &rendering->response, code, message);
}

static void write_message(struct buffer *out, struct rendering *rendering) {
    anthropic_write(out, &rendering->message, rendering_answer(rendering, 0), &rendering->outcome);
}

static void write_message_delta(struct buffer *out, struct rendering *rendering, size_t choice,
                                const struct delta *delta) {
    (void)choice;
    anthropic_write_delta(out, &rendering->message, delta, &rendering->known_usage);
}

static void write_message_end(struct buffer *out, struct rendering *rendering) {
    anthropic_write_end(out, &rendering->message, &rendering->outcome);
}

static void write_message_error(struct buffer *out, struct rendering *rendering, int status, const char *code,
                                const char *message) {
    (void)rendering;
    buffer_append_text(out, "event: error\ndata: ");
    anthropic_write_error(out, status, code, message);
    buffer_append_text(out, "\n\n");
}

static void write_text(struct buffer *out, struct rendering *rendering) {
    const struct buffer *text = &rendering_answer(rendering, 0)->text;
    buffer_append_text(out, "{\"text\":");
    json_text_append_string(out, buffer_text(text), text->length);
    delta_write_parts(out, rendering_answer(rendering, 0), false);
    reply_write_remarks(out, &rendering->outcome);
    buffer_append_text(out, "}");
}

/* Only a job that was cancelled on its way through Kafka has none. */
static void write_scores(struct buffer *out, struct rendering *rendering) {
    struct reply *reply = &rendering->reply;
    if (!reply_has_scores(reply)) {
        reply_add(reply, 0, &(struct delta){.scores = {.data = "null", .length = sizeof "null" - 1}});
    }
    write_reply(out, rendering);
}

static const struct dialect DIALECTS[] = {
    {"/v1/chat/completions", "chatcmpl-", inquiry_read_chat, write_reply, reply_write_error, REPLY_CHAT,
     .write_delta = write_chunk, .write_end = write_last_chunks, .write_error = write_error_chunk},
    {"/v1/completions", "cmpl-", inquiry_read_completion, write_reply, reply_write_error, REPLY_COMPLETION,
     .write_delta = write_chunk, .write_end = write_last_chunks, .write_error = write_error_chunk},
    {"/v1/responses", "resp_", inquiry_read_response, write_response, reply_write_error,
     .write_delta = write_response_delta, .write_end = write_response_end,
     .write_error = write_response_error, .end_repeats_answer = true},
    {"/v1/messages", "msg_", inquiry_read_anthropic, write_message, anthropic_write_error,
     .id_header = "request-id", .write_delta = write_message_delta, .write_end = write_message_end,
     .write_error = write_message_error},
    {SCORE_ROUTE, "scoreval-", inquiry_read_score, write_scores, reply_write_error},
    {"/generate", "gen-", inquiry_read_generate, write_text, reply_write_error},
    {"/tokenize", "tokn-", inquiry_read_tokenize, prompt_answers_write_tokens, reply_write_error},
    {"/detokenize", "tokn-", inquiry_read_detokenize, prompt_answers_write_text, reply_write_error},
    {"/v1/messages/count_tokens", "tokn-", inquiry_read_count_tokens, prompt_answers_write_count,
     anthropic_write_error, .id_header = "request-id"},
    {"/v1/chat/completions/render", "chatcmpl-", inquiry_read_chat_render, prompt_answers_write_render,
     reply_write_error},
    {"/v1/completions/render", "cmpl-", inquiry_read_completion_render, prompt_answers_write_renders,
     reply_write_error},
};

const struct dialect *dialect_find(const char *path) {
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        if (strcmp(path, DIALECTS[i].path) == 0) {
            return &DIALECTS[i];
        }
    }
    return NULL;
}
