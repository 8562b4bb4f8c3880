#include "protocol/reading.h"

#include <string.h>

#include "base/memory.h"
#include "job/job.h"
#include "protocol/call_json.h"
#include "protocol/json_text.h"

enum {
    FLOAT_DIGITS = 9
};

static json_int_t integer_of(const json_t *object, const char *name) {
    return json_integer_value(json_object_get(object, name));
}

static const char *text_of(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static void append_with_floats(struct buffer *out, const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLOAT_DIGITS));
    buffer_append_text(out, text);
    free(text);
}

static void read_logprobs(struct buffer *out, const json_t *entries) {
    for (size_t i = 0; i < json_array_size(entries); i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        append_with_floats(out, json_array_get(entries, i));
    }
}

static void read_text(struct buffer *out, const json_t *record, const char *name) {
    buffer_append(out, text_of(record, name), json_string_length(json_object_get(record, name)));
}

/* An error is the job's, so it finishes no choice here. */
static void read_delta(struct delta *delta, const json_t *record) {
    const json_t *ids = json_object_get(record, "token_ids");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        tokens_push(&delta->tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
    read_text(&delta->text, record, "text");
    read_text(&delta->reasoning, record, "reasoning_content");
    delta->reasoning_tokens = MIN((size_t)integer_of(record, "reasoning_tokens"), json_array_size(ids));
    call_json_read(&delta->calls, record);
    read_logprobs(&delta->logprobs, json_object_get(json_object_get(record, "logprobs"), "content"));
    for (enum finish_reason finish = FINISH_STOP; finish < FINISH_ERROR; finish++) {
        if (strcmp(text_of(record, "finish_reason"), finish_reason_name(finish)) == 0) {
            delta->finish = finish;
        }
    }
    if (json_is_array(json_object_get(record, "scores"))) {
        append_with_floats(&delta->scores, json_object_get(record, "scores"));
    }
    if (json_object_get(record, "stop_reason")) {
        json_text_append(&delta->stop_reason, json_object_get(record, "stop_reason"));
    }
}

static void read_error(struct error *error, const json_t *given) {
    error_set(error, error_code_named(text_of(given, "code")), "%s", text_of(given, "message"));
}

static void read_summary(struct reading *reading, const json_t *record) {
    const json_t *usage = json_object_get(record, "usage");
    reading->outcome.usage = (struct usage){
        .prompt_tokens = integer_of(usage, "prompt_tokens"),
        .completion_tokens = integer_of(usage, "completion_tokens"),
        .cached_tokens = integer_of(usage, "cached_tokens"),
    };
    reading->outcome.warnings = json_incref(json_object_get(record, "warnings"));
    reading->model = memory_copy_text(json_string_value(json_object_get(record, "model")));
    if (json_object_get(record, "error")) {
        read_error(&reading->outcome.error, json_object_get(record, "error"));
    }
}

bool reading_add(struct reading *reading, const json_t *record, size_t *choice, struct delta *delta) {
    if (!reader_rule_accept_json(&reading->rule, record) ||
        json_is_true(json_object_get(record, "resumed"))) {
        return false;
    }
    if (reading->rule.done) {
        read_summary(reading, record);
    }
    *choice = (size_t)integer_of(record, "index");
    if (reading->rule.gap_count > 0 || *choice >= MAX_CHOICES) {
        reading->rule.done = true;
        if (reading->outcome.error.code == ERROR_NONE) {
            error_set(&reading->outcome.error, ERROR_INTERNAL, "a record of the job's stream is missing");
        }
        return false;
    }
    read_delta(delta, record);
    return delta->tokens.count > 0 || delta->text.length > 0 || delta->finish != FINISH_NONE;
}

void reading_free(struct reading *reading) {
    json_decref(reading->outcome.warnings);
    free(reading->model);
    *reading = (struct reading){0};
}
