#include "protocol/stream_decoder.h"

#include "base/memory.h"

static json_int_t integer_of(const json_t *object, const char *name) {
    return json_integer_value(json_object_get(object, name));
}

static const char *text_of(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static struct usage read_usage(const json_t *usage) {
    return (struct usage){
        .prompt_tokens = integer_of(usage, "prompt_tokens"),
        .completion_tokens = integer_of(usage, "completion_tokens"),
        .cached_tokens = integer_of(usage, "cached_tokens"),
    };
}

void outcome_read(struct outcome *outcome, const json_t *record) {
    const json_t *error = json_object_get(record, "error");
    outcome->usage = read_usage(json_object_get(record, "usage"));
    outcome->warnings = json_incref(json_object_get(record, "warnings"));
    outcome->is_inexact = json_is_false(json_object_get(record, "exact"));
    if (error) {
        error_set(&outcome->error, error_code_named(text_of(error, "code")), "%s", text_of(error, "message"));
    }
}

bool stream_decoder_add(struct stream_decoder *decoder, const struct stream_record *record, size_t *choice,
                        struct delta *delta) {
    if (!reader_rule_accept(&decoder->rule, record->attempt, record->seq, record->done) ||
        record->seq == SEQ_NONE) {
        return false;
    }
    if (decoder->rule.done) {
        outcome_read(&decoder->outcome, record->root);
        decoder->model = memory_copy_text(json_string_value(json_object_get(record->root, "model")));
    } else if (json_object_get(record->root, "prompt_usage")) {
        decoder->outcome.usage = read_usage(json_object_get(record->root, "prompt_usage"));
    }
    *choice = (size_t)record->index;
    if (decoder->rule.gap_count > 0) {
        decoder->rule.done = true;
        if (decoder->outcome.error.code == ERROR_NONE) {
            error_set(&decoder->outcome.error, ERROR_INTERNAL, "a record of the job's stream is missing");
        }
        return false;
    }
    delta_read(delta, record->root);
    if (delta->finish == FINISH_ERROR) { /* an error is the job's, so it finishes no choice */
        delta->finish = FINISH_NONE;
    }
    return delta_record_bytes(delta) > 0 || delta->finish != FINISH_NONE;
}

void stream_decoder_free(struct stream_decoder *decoder) {
    json_decref(decoder->outcome.warnings);
    free(decoder->model);
    *decoder = (struct stream_decoder){0};
}
