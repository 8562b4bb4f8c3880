#include "request/input_texts.h"

#include <stdio.h>

#include "base/memory.h"
#include "protocol/envelope.h"
#include "protocol/field_values.h"

static const bool GOES_WITH_TEXTS[FIELD_COUNT] = {
    [FIELD_TASK] = true,       [FIELD_INPUT] = true,      [FIELD_MESSAGES] = true,
    [FIELD_MAX_LENGTH] = true, [FIELD_CACHE_SALT] = true, [FIELD_ADD_SPECIAL_TOKENS] = true,
    [FIELD_STREAM] = true,
};

static bool read_text(struct request *request, const struct json_slice *value, struct error *error) {
    char name[64];
    snprintf(name, sizeof name, "each text of a %s task", TASK_INFO[request->task].activity);
    const struct field text = {name, KIND_TEXT, NULL, 1, MAX_JOB_BYTES};
    size_t index = request->text_count++;
    return (field_check(&text, value, error) &&
            field_read_text(&request->texts[index], &text, value, error)) ||
           error_prefix(error, "%s[%zu]", JOB_FIELDS[request->prompt_field].name, index);
}

static bool read_texts(struct request *request, const struct json_slice *value, struct error *error) {
    struct field field = JOB_FIELDS[FIELD_INPUT];
    field.name = JOB_FIELDS[request->prompt_field].name;
    if (json_slice_type(value) == JSON_STRING) {
        request->texts = memory_new(1, sizeof *request->texts);
        return read_text(request, value, error);
    }
    if (!field_check(&field, value, error)) {
        return false;
    }
    request->texts = memory_new(value->entries, sizeof *request->texts);
    struct json_slice_cursor cursor = {.container = value};
    while (json_slice_next(&cursor)) {
        if (!read_text(request, &cursor.value, error)) {
            return false;
        }
    }
    return true;
}

bool input_texts_read(struct request *request, const struct json_slice *values, struct error *error) {
    const char *activity = TASK_INFO[request->task].activity;
    for (int id = ENVELOPE_FIELD_COUNT; id < FIELD_COUNT; id++) {
        if (values[id].text && !GOES_WITH_TEXTS[id]) {
            return error_set(error, ERROR_INVALID_REQUEST,
                             "%s does not go with %s, which takes its texts from input", JOB_FIELDS[id].name,
                             activity);
        }
    }
    /* LlamaFactory's clients call the texts messages. */
    if (!values[FIELD_INPUT].text == !values[FIELD_MESSAGES].text) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s needs a text or a list of them, in input or else in messages", activity);
    }
    request->prompt_field = values[FIELD_INPUT].text ? FIELD_INPUT : FIELD_MESSAGES;
    const struct binding bindings[] = {
        {FIELD_MAX_LENGTH, field_read_int32, &request->max_length},
        {FIELD_ADD_SPECIAL_TOKENS, field_read_boolean, &request->add_special_tokens},
        {FIELD_CACHE_SALT, field_read_text, &request->job->cache_salt},
        {FIELD_STREAM, field_read_boolean, &request->stream},
    };
    return field_read_all(bindings, COUNT_OF(bindings), values, error) &&
           read_texts(request, &values[request->prompt_field], error);
}
