#include "protocol/delta.h"

#include "base/memory.h"
#include "protocol/json_text.h"
#include "protocol/json_tree.h"

enum {
    TOKEN_ID_SIZE = 8,
    REASONING_COUNT_SIZE = 32,
    FLOAT_DIGITS = 9, /* as many as record_write prints */
};

static void append_prompt(struct prompt_delta *prompt, const struct prompt_delta *later) {
    if (later->text.length > 0) {
        buffer_append(&prompt->text, later->text.data, later->text.length);
    }
    tokens_append(&prompt->tokens, later->tokens.ids, later->tokens.count);
    json_text_join(&prompt->logprobs, &later->logprobs);
    json_text_join(&prompt->echo_logprobs, &later->echo_logprobs);
}

void delta_append(struct delta *delta, const struct delta *later) {
    append_prompt(&delta->prompt, &later->prompt);
    json_text_join(&delta->result, &later->result);
    delta->result_format = later->result_format ? later->result_format : delta->result_format;
    tokens_append(&delta->tokens, later->tokens.ids, later->tokens.count);
    delta->reasoning_tokens += later->reasoning_tokens;
    buffer_append(&delta->text, buffer_text(&later->text), later->text.length);
    buffer_append(&delta->reasoning, buffer_text(&later->reasoning), later->reasoning.length);
    tool_calls_append(&delta->calls, &later->calls);
    json_text_join(&delta->logprobs, &later->logprobs);
    if (later->finish != FINISH_NONE && delta->finish == FINISH_NONE) {
        delta->finish = later->finish;
        buffer_append_text(&delta->stop_reason, buffer_text(&later->stop_reason));
    }
}

void delta_write_parts(struct buffer *out, const struct delta *delta, bool is_piece) {
    if (delta->reasoning.length > 0) {
        buffer_append_text(out, ",\"reasoning_content\":");
        json_text_append_string(out, delta->reasoning.data, delta->reasoning.length);
    }
    tool_calls_write_member(out, &delta->calls, is_piece);
}

void delta_write_list(struct buffer *out, const char *name, const struct buffer *entries) {
    if (entries->length > 0) {
        buffer_format(out, ",\"%s\":[", name);
        buffer_append(out, entries->data, entries->length);
        buffer_append_text(out, "]");
    }
}

void delta_write_prompt(struct buffer *out, const struct delta *delta) {
    const struct prompt_delta *prompt = &delta->prompt;
    if (prompt->text.length > 0) {
        buffer_append_text(out, ",\"prompt_text\":");
        json_text_append_string(out, prompt->text.data, prompt->text.length);
    }
    if (prompt->tokens.count > 0) {
        buffer_append_text(out, ",\"prompt_token_ids\":");
        json_text_append_tokens(out, prompt->tokens.ids, prompt->tokens.count);
    }
    delta_write_list(out, "prompt_logprobs", &prompt->logprobs);
    delta_write_list(out, "echo_logprobs", &prompt->echo_logprobs);
    if (delta->result_format) {
        buffer_format(out, ",\"%s\":%s", delta->result_format->member, delta->result.data);
    }
}

size_t delta_prompt_bytes(const struct delta *delta) {
    const struct prompt_delta *prompt = &delta->prompt;
    return prompt->text.length * JSON_ESCAPED_BYTE_SIZE + prompt->tokens.count * TOKEN_ID_SIZE +
           prompt->logprobs.length + prompt->echo_logprobs.length + delta->result.length;
}

size_t delta_progress(const struct delta *delta) {
    return delta->prompt.text.length + delta->prompt.tokens.count + delta->tokens.count;
}

size_t delta_record_bytes(const struct delta *delta) {
    return delta->tokens.count * TOKEN_ID_SIZE + (delta->reasoning_tokens > 0 ? REASONING_COUNT_SIZE : 0) +
           (delta->text.length + delta->reasoning.length) * JSON_ESCAPED_BYTE_SIZE +
           tool_calls_json_bytes(&delta->calls) + delta->logprobs.length + delta->stop_reason.length +
           delta_prompt_bytes(delta);
}

void delta_free(struct delta *delta) {
    tokens_free(&delta->tokens);
    buffer_free(&delta->text);
    buffer_free(&delta->reasoning);
    tool_calls_free(&delta->calls);
    buffer_free(&delta->logprobs);
    buffer_free(&delta->stop_reason);
    buffer_free(&delta->result);
    delta->result_format = NULL;
    buffer_free(&delta->prompt.text);
    tokens_free(&delta->prompt.tokens);
    buffer_free(&delta->prompt.logprobs);
    buffer_free(&delta->prompt.echo_logprobs);
    delta->reasoning_tokens = 0;
    delta->finish = FINISH_NONE;
}

const char *finish_reason_name(enum finish_reason finish) {
    static const char *const names[] = {
        [FINISH_STOP] = "stop",           [FINISH_LENGTH] = "length", [FINISH_TOOL_CALLS] = "tool_calls",
        [FINISH_CANCELLED] = "cancelled", [FINISH_ERROR] = "error",
    };
    return names[finish];
}

static void append_entry(struct buffer *list, const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLOAT_DIGITS));
    buffer_append_text(list, list->length > 0 ? "," : "");
    buffer_append_text(list, text);
    free(text);
}

static void read_entries(struct buffer *list, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        append_entry(list, json_array_get(array, i));
    }
}

static void read_tokens(struct tokens *tokens, const json_t *ids) {
    for (size_t i = 0; i < json_array_size(ids); i++) {
        tokens_push(tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
}

static void read_text(struct buffer *out, const json_t *record, const char *name) {
    const json_t *text = json_object_get(record, name);
    buffer_append(out, json_is_string(text) ? json_string_value(text) : "", json_string_length(text));
}

static void read_finish(struct delta *delta, const json_t *record) {
    for (enum finish_reason finish = FINISH_STOP; finish <= FINISH_ERROR; finish++) {
        if (json_tree_is_word(json_object_get(record, "finish_reason"), finish_reason_name(finish))) {
            delta->finish = finish;
        }
    }
    const json_t *stop_reason = json_object_get(record, "stop_reason");
    if (stop_reason && delta->stop_reason.length == 0) {
        json_text_append(&delta->stop_reason, stop_reason);
    }
}

static void read_prompt(struct delta *delta, const json_t *record) {
    struct prompt_delta *prompt = &delta->prompt;
    if (json_object_get(record, "prompt_text")) {
        read_text(&prompt->text, record, "prompt_text");
    }
    read_tokens(&prompt->tokens, json_object_get(record, "prompt_token_ids"));
    read_entries(&prompt->logprobs, json_object_get(record, "prompt_logprobs"));
    read_entries(&prompt->echo_logprobs, json_object_get(record, "echo_logprobs"));
}

static void read_result(struct delta *delta, const json_t *record) {
    for (enum job_task task = 0; task < TASK_COUNT && !delta->result_format; task++) {
        const struct result_format *format = TASK_INFO[task].result;
        const json_t *value = format ? json_object_get(record, format->member) : NULL;
        if (value && json_typeof(value) == format->type) {
            delta->result_format = format;
            append_entry(&delta->result, value);
        }
    }
}

void delta_read(struct delta *delta, const json_t *record) {
    const json_t *ids = json_object_get(record, "token_ids");
    read_prompt(delta, record);
    read_tokens(&delta->tokens, ids);
    read_text(&delta->text, record, "text");
    read_text(&delta->reasoning, record, "reasoning_content");
    size_t reasoning_tokens = (size_t)json_integer_value(json_object_get(record, "reasoning_tokens"));
    delta->reasoning_tokens += (int64_t)MIN(reasoning_tokens, json_array_size(ids));
    tool_calls_read(&delta->calls, record);
    read_entries(&delta->logprobs, json_object_get(json_object_get(record, "logprobs"), "content"));
    read_result(delta, record);
    if (delta->finish == FINISH_NONE) {
        read_finish(delta, record);
    }
}
