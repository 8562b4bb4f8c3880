#include "http/prompt_answers.h"

#include "base/memory.h"
#include "protocol/job_json.h"
#include "protocol/json_text.h"

static bool is_answered(const struct delta *answer) {
    return answer->settings.length > 0;
}

static void write_setting(struct buffer *out, const struct delta *answer, const char *name) {
    struct excerpt settings;
    struct error error;
    if (excerpt_scan_object(&settings, buffer_text(&answer->settings), answer->settings.length, &error)) {
        struct excerpt value = job_json_member(&settings, name);
        inquiry_append_member(out, name, &value);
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

static void close_object(struct buffer *out, const struct rendering *rendering) {
    reply_write_remarks(out, &rendering->outcome);
    buffer_append_text(out, "}");
}

void prompt_answers_write_tokens(struct buffer *out, struct rendering *rendering) {
    const struct delta *answer = rendering_answer(rendering, 0);
    write_count(out, answer, "count");
    write_setting(out, answer, "max_model_len");
    write_ids(out, answer, "tokens");
    close_object(out, rendering);
}

void prompt_answers_write_text(struct buffer *out, struct rendering *rendering) {
    const struct delta *answer = rendering_answer(rendering, 0);
    buffer_append_text(out, "{\"prompt\":");
    if (is_answered(answer)) {
        json_text_append_string(out, buffer_text(&answer->prompt.text), answer->prompt.text.length);
    } else {
        buffer_append_text(out, "null");
    }
    close_object(out, rendering);
}

void prompt_answers_write_count(struct buffer *out, struct rendering *rendering) {
    write_count(out, rendering_answer(rendering, 0), "input_tokens");
    close_object(out, rendering);
}

static void write_render(struct buffer *out, const struct rendering *rendering, size_t index,
                         const char *id) {
    const struct delta *answer = rendering_answer(rendering, index);
    buffer_append_text(out, "{\"priority\":0");
    json_text_append_member(out, "request_id", id);
    json_text_append_member(out, "model", rendering->model);
    write_ids(out, answer, "token_ids");
    write_setting(out, answer, "sampling_params");
    buffer_append_text(out, buffer_text(&rendering->echoed));
    close_object(out, rendering);
}

void prompt_answers_write_render(struct buffer *out, struct rendering *rendering) {
    write_render(out, rendering, 0, rendering->id);
}

void prompt_answers_write_renders(struct buffer *out, struct rendering *rendering) {
    for (size_t i = 0; i < MAX(rendering->reply.choice_count, 1); i++) {
        char *id = memory_format("%s-%zu", rendering->id, i);
        buffer_append_text(out, i == 0 ? "[" : ",");
        write_render(out, rendering, i, id);
        free(id);
    }
    buffer_append_text(out, "]");
}
