#include "protocol/delta.h"

#include "base/memory.h"
#include "protocol/call_json.h"
#include "protocol/json_text.h"
#include "protocol/json_tree.h"

enum {
    FLOAT_DIGITS = 9 /* as many as record_write prints */
};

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
    if (json_is_object(json_object_get(record, "settings"))) {
        append_entry(&delta->settings, json_object_get(record, "settings"));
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
    call_json_read(&delta->calls, record);
    read_entries(&delta->logprobs, json_object_get(json_object_get(record, "logprobs"), "content"));
    if (json_is_array(json_object_get(record, "scores"))) {
        append_entry(&delta->scores, json_object_get(record, "scores"));
    }
    if (delta->finish == FINISH_NONE) {
        read_finish(delta, record);
    }
}
