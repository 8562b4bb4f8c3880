#include "http/endpoints/api_fields.h"

#include "base/memory.h"
#include "protocol/field_values.h"
#include "protocol/json_tree.h"

/* They follow each API's own table. */
static const struct api_field COMMON_FIELDS[] = {
    {"echo", .use = API_FIELD_REFUSED, .reason = "use /v1/completions"},
    {"prompt_logprobs", .use = API_FIELD_REFUSED, .reason = "use /v1/completions"},
};

void api_fields_warn(struct parsed_request *parsed, const char *format, ...) {
    struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&line, format, arguments);
    va_end(arguments);
    parsed->warnings = parsed->warnings ? parsed->warnings : json_array();
    bool is_wanted = json_array_size(parsed->warnings) < MAX_WARNINGS;
    for (size_t i = 0; i < json_array_size(parsed->warnings); i++) {
        is_wanted &= !json_tree_is_word(json_array_get(parsed->warnings, i), line.data);
    }
    if (is_wanted) {
        json_array_append_new(parsed->warnings, json_string(line.data));
    }
    buffer_free(&line);
}

static bool asks_for_nothing(const struct json_slice *value) {
    json_type type = json_slice_type(value);
    return type == JSON_NULL || type == JSON_FALSE ||
           ((type == JSON_ARRAY || type == JSON_OBJECT) && value->entries == 0);
}

static bool check_field(struct parsed_request *parsed, const struct api_field *field,
                        const struct json_slice *value, struct error *error) {
    if (field->use == API_FIELD_REFUSED && !asks_for_nothing(value)) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s is not supported: %s", field->name, field->reason);
    }
    if (field->use == API_FIELD_DROPPED && !asks_for_nothing(value)) {
        api_fields_warn(parsed, "%s was ignored: %s", field->name, field->reason);
    }
    if (value->values > MAX_TREE_VALUES) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s has more than %d JSON values", field->name,
                         MAX_TREE_VALUES);
    }
    const struct field rule = {field->name, field->kind, NULL, 0, MAX_JOB_BYTES, field->other_kind};
    return !value->text || field->kind == KIND_NONE || field_check(&rule, value, error);
}

static struct json_slice find_last(const struct json_slice *object, const char *name) {
    struct json_slice last = {0};
    struct json_slice_cursor member = {.container = object};
    while (json_slice_next(&member)) {
        if (json_slice_is_word(&member.key, name) && json_slice_type(&member.value) != JSON_NULL) {
            last = member.value;
        }
    }
    return last;
}

bool api_fields_read(struct json_slice *values, struct parsed_request *parsed, const struct api_field *fields,
                     size_t count, struct error *error) {
    const char **names = memory_new(count + COUNT_OF(COMMON_FIELDS) + 1, sizeof *names);
    bool valid = true;
    for (size_t i = 0; valid && i < count + COUNT_OF(COMMON_FIELDS); i++) {
        const struct api_field *field = i < count ? &fields[i] : &COMMON_FIELDS[i - count];
        struct json_slice value = find_last(&parsed->body, field->name);
        valid = check_field(parsed, field, &value, error);
        names[i] = field->name;
        if (i < count) {
            values[i] = value;
        }
    }
    parsed_request_share_members(parsed, names);
    free(names);
    return valid &&
           (parsed->choice_count == 1 || error_set(error, ERROR_INVALID_REQUEST, "n must be 1 in this API"));
}

bool api_fields_rename(struct parsed_request *parsed, enum field_id id, const char *name,
                       const struct json_slice *value, struct error *error) {
    struct field field = JOB_FIELDS[id];
    field.name = name;
    parsed_request_append_member(&parsed->shared, JOB_FIELDS[id].name, value);
    return !value->text || field_check(&field, value, error);
}

void api_fields_set_format(struct parsed_request *parsed, const struct json_slice *format) {
    struct json_slice type = json_slice_member(format, "type");
    if (json_slice_is_word(&type, "json_schema") && !json_slice_member(format, "json_schema").text) {
        buffer_append_text(&parsed->shared, ",\"response_format\":{\"type\":\"json_schema\"");
        parsed_request_append_member(&parsed->shared, "json_schema", format);
        buffer_append_text(&parsed->shared, "}");
    } else {
        parsed_request_append_member(&parsed->shared, "response_format", format);
    }
}
