/* The endpoints that only prepare a prompt, in the formats of vLLM and of Anthropic's API. Each job has one
 * answer, which comes whole. What a cancelled job has not given is null. */
#include "base/memory.h"
#include "http/endpoints/responder.h"
#include "protocol/json_text.h"

static bool set_task(struct parsed_request *parsed, const char *task) {
    buffer_format(&parsed->shared, ",\"task\":\"%s\"", task);
    parsed->choice_count = 1;
    parsed->stream = false;
    return true;
}

bool parsed_request_read_tokenize(struct parsed_request *parsed, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed, (const char *const[]){NULL});
    return set_task(parsed, "tokenize");
}

bool parsed_request_read_detokenize(struct parsed_request *parsed, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed, (const char *const[]){NULL});
    return set_task(parsed, "detokenize");
}

bool parsed_request_read_count_tokens(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_anthropic(parsed, error) && set_task(parsed, "tokenize");
}

static bool set_render_task(struct parsed_request *parsed) {
    struct json_slice options = json_slice_member(&parsed->body, "stream_options");
    buffer_format(&parsed->echoed, ",\"stream\":%s", parsed->stream ? "true" : "false");
    parsed_request_append_member(&parsed->echoed, "stream_options", &options);
    parsed_request_append_member(&parsed->echoed, "cache_salt", &parsed->members.values[FIELD_CACHE_SALT]);
    return set_task(parsed, "render");
}

bool parsed_request_read_chat_render(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_chat(parsed, error) && set_render_task(parsed);
}

bool parsed_request_read_completion_render(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_completion(parsed, error) && set_render_task(parsed);
}

static bool is_answered(const struct delta *answer) {
    return answer->result_format != NULL;
}

static void write_setting(struct buffer *out, const struct delta *answer, const char *name) {
    struct json_slice settings;
    struct error error;
    if (json_slice_scan_object(&settings, buffer_text(&answer->result), answer->result.length, &error)) {
        struct json_slice value = json_slice_member(&settings, name);
        parsed_request_append_member(out, name, &value);
    }
}

static void write_count(struct buffer *out, const struct delta *answer, const char *name) {
    if (is_answered(answer)) {
        buffer_format(out, "{\"%s\":%zu", name, answer->prompt.tokens.count);
    } else {
        buffer_format(out, "{\"%s\":null", name);
    }
}

static void write_ids(struct buffer *out, const struct delta *answer, const char *name) {
    buffer_format(out, ",\"%s\":", name);
    if (is_answered(answer)) {
        json_text_append_tokens(out, answer->prompt.tokens.ids, answer->prompt.tokens.count);
    } else {
        buffer_append_text(out, "null");
    }
}

static void close_object(struct buffer *out, const struct responder *responder) {
    reply_write_remarks(out, &responder->outcome);
    buffer_append_text(out, "}");
}

void prompt_write_tokens(struct buffer *out, struct responder *responder) {
    const struct delta *answer = responder_answer(responder, 0);
    write_count(out, answer, "count");
    write_setting(out, answer, "max_model_len");
    write_ids(out, answer, "tokens");
    close_object(out, responder);
}

void prompt_write_text(struct buffer *out, struct responder *responder) {
    const struct delta *answer = responder_answer(responder, 0);
    buffer_append_text(out, "{\"prompt\":");
    if (is_answered(answer)) {
        json_text_append_string(out, buffer_text(&answer->prompt.text), answer->prompt.text.length);
    } else {
        buffer_append_text(out, "null");
    }
    close_object(out, responder);
}

void prompt_write_count(struct buffer *out, struct responder *responder) {
    write_count(out, responder_answer(responder, 0), "input_tokens");
    close_object(out, responder);
}

static void write_render(struct buffer *out, const struct responder *responder, size_t index,
                         const char *id) {
    const struct delta *answer = responder_answer(responder, index);
    buffer_append_text(out, "{\"priority\":0");
    json_text_append_member(out, "request_id", id);
    json_text_append_member(out, "model", responder->model);
    write_ids(out, answer, "token_ids");
    write_setting(out, answer, "sampling_params");
    buffer_append_text(out, buffer_text(&responder->echoed));
    close_object(out, responder);
}

void prompt_write_render(struct buffer *out, struct responder *responder) {
    write_render(out, responder, 0, responder->id);
}

void prompt_write_renders(struct buffer *out, struct responder *responder) {
    for (size_t i = 0; i < MAX(responder->reply.choice_count, 1); i++) {
        char *id = memory_format("%s-%zu", responder->id, i);
        buffer_append_text(out, i == 0 ? "[" : ",");
        write_render(out, responder, i, id);
        free(id);
    }
    buffer_append_text(out, "]");
}
