#include "http/endpoints/endpoint.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_text.h"

static void write_reply(struct buffer *out, struct responder *responder) {
    reply_write(out, &responder->reply, &responder->head, &responder->outcome);
}

static void write_chunk(struct buffer *out, struct responder *responder, size_t choice,
                        const struct delta *delta) {
    buffer_append_text(out, "data: ");
    reply_write_chunk(out, &responder->reply, &responder->head, choice, delta, &responder->outcome);
    responder->has_said_inexact = responder->outcome.is_inexact;
    buffer_append_text(out, "\n\n");
}

static void write_last_chunks(struct buffer *out, struct responder *responder) {
    if (responder->outcome.is_inexact && !responder->has_said_inexact) {
        write_chunk(out, responder, 0, &(struct delta){0}); /* clients expect a choice in each chunk */
    }
    if (responder->include_usage) {
        buffer_append_text(out, "data: ");
        reply_write_usage_chunk(out, &responder->head, &responder->outcome);
        buffer_append_text(out, "\n\n");
    }
    buffer_append_text(out, "data: [DONE]\n\n");
}

static void write_error_chunk(struct buffer *out, struct responder *responder, int status, const char *code,
                              const char *message) {
    (void)responder;
    buffer_append_text(out, "data: ");
    reply_write_error(out, status, code, message);
    buffer_append_text(out, "\n\ndata: [DONE]\n\n");
}

static void write_text(struct buffer *out, struct responder *responder) {
    const struct buffer *text = &responder_answer(responder, 0)->text;
    buffer_append_text(out, "{\"text\":");
    json_text_append_string(out, buffer_text(text), text->length);
    delta_write_parts(out, responder_answer(responder, 0), false);
    reply_write_remarks(out, &responder->outcome);
    buffer_append_text(out, "}");
}

/* Only a job that was cancelled on its way through Kafka has none. */
static void write_scores(struct buffer *out, struct responder *responder) {
    if (!responder_answer(responder, 0)->result_format) {
        reply_add(&responder->reply, 0,
                  &(struct delta){.result_format = TASK_INFO[TASK_SCORE].result,
                                  .result = {.data = "null", .length = sizeof "null" - 1}});
    }
    write_reply(out, responder);
}

static const struct endpoint ENDPOINTS[] = {
    {"/v1/chat/completions", "chatcmpl-", parsed_request_read_chat, write_reply, reply_write_error,
     REPLY_CHAT, .write_delta = write_chunk, .write_end = write_last_chunks,
     .write_error = write_error_chunk},
    {"/v1/completions", "cmpl-", parsed_request_read_completion, write_reply, reply_write_error,
     REPLY_COMPLETION, .write_delta = write_chunk, .write_end = write_last_chunks,
     .write_error = write_error_chunk},
    {"/v1/responses", "resp_", parsed_request_read_response, response_write, reply_write_error,
     .write_delta = response_write_delta, .write_end = response_write_end,
     .write_error = response_write_error, .end_repeats_answer = true},
    {"/v1/messages", "msg_", parsed_request_read_anthropic, anthropic_write, anthropic_write_error,
     .id_header = "request-id", .write_delta = anthropic_write_delta, .write_end = anthropic_write_end,
     .write_error = anthropic_write_error_event},
    {SCORE_ROUTE, "scoreval-", parsed_request_read_score, write_scores, reply_write_error},
    {"/generate", "gen-", parsed_request_read_generate, write_text, reply_write_error},
    {"/tokenize", "tokn-", parsed_request_read_tokenize, prompt_write_tokens, reply_write_error},
    {"/detokenize", "tokn-", parsed_request_read_detokenize, prompt_write_text, reply_write_error},
    {"/v1/messages/count_tokens", "tokn-", parsed_request_read_count_tokens, prompt_write_count,
     anthropic_write_error, .id_header = "request-id"},
    {"/v1/chat/completions/render", "chatcmpl-", parsed_request_read_chat_render, prompt_write_render,
     reply_write_error},
    {"/v1/completions/render", "cmpl-", parsed_request_read_completion_render, prompt_write_renders,
     reply_write_error},
};

const struct endpoint *endpoint_find(const char *path) {
    for (size_t i = 0; i < COUNT_OF(ENDPOINTS); i++) {
        if (strcmp(path, ENDPOINTS[i].path) == 0) {
            return &ENDPOINTS[i];
        }
    }
    return NULL;
}
