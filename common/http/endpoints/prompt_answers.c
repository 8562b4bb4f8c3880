#include "http/endpoints/prompt_answers.h"

#include "base/memory.h"
#include "protocol/json_text.h"

static bool is_answered(const struct delta *answer) {
    return answer->settings.length > 0;
}

static void write_setting(struct buffer *out, const struct delta *answer, const char *name) {
    struct json_slice settings;
    struct error error;
    if (json_slice_scan_object(&settings, buffer_text(&answer->settings), answer->settings.length, &error)) {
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

void prompt_answers_write_tokens(struct buffer *out, struct responder *responder) {
    const struct delta *answer = responder_answer(responder, 0);
    write_count(out, answer, "count");
    write_setting(out, answer, "max_model_len");
    write_ids(out, answer, "tokens");
    close_object(out, responder);
}

void prompt_answers_write_text(struct buffer *out, struct responder *responder) {
    const struct delta *answer = responder_answer(responder, 0);
    buffer_append_text(out, "{\"prompt\":");
    if (is_answered(answer)) {
        json_text_append_string(out, buffer_text(&answer->prompt.text), answer->prompt.text.length);
    } else {
        buffer_append_text(out, "null");
    }
    close_object(out, responder);
}

void prompt_answers_write_count(struct buffer *out, struct responder *responder) {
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

void prompt_answers_write_render(struct buffer *out, struct responder *responder) {
    write_render(out, responder, 0, responder->id);
}

void prompt_answers_write_renders(struct buffer *out, struct responder *responder) {
    for (size_t i = 0; i < MAX(responder->reply.choice_count, 1); i++) {
        char *id = memory_format("%s-%zu", responder->id, i);
        buffer_append_text(out, i == 0 ? "[" : ",");
        write_render(out, responder, i, id);
        free(id);
    }
    buffer_append_text(out, "]");
}
