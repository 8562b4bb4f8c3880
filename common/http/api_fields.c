#include "http/api_fields.h"

#include "base/memory.h"
#include "protocol/extras.h"
#include "protocol/job_json.h"
#include "protocol/tree.h"
#include "protocol/values.h"

void api_fields_warn(struct inquiry *inquiry, const char *format, ...) {
    struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&line, format, arguments);
    va_end(arguments);
    inquiry->warnings = inquiry->warnings ? inquiry->warnings : json_array();
    bool is_wanted = json_array_size(inquiry->warnings) < MAX_WARNINGS;
    for (size_t i = 0; i < json_array_size(inquiry->warnings); i++) {
        is_wanted &= !tree_is_word(json_array_get(inquiry->warnings, i), line.data);
    }
    if (is_wanted) {
        json_array_append_new(inquiry->warnings, json_string(line.data));
    }
    buffer_free(&line);
}

static bool asks_for_nothing(const struct excerpt *value) {
    json_type type = excerpt_type(value);
    return type == JSON_NULL || type == JSON_FALSE ||
           ((type == JSON_ARRAY || type == JSON_OBJECT) && value->entries == 0);
}

static bool judge(struct inquiry *inquiry, const struct api_field *field, const struct excerpt *value,
                  struct error *error) {
    if (field->use == API_FIELD_REFUSED && !asks_for_nothing(value)) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s is not supported: %s", field->name, field->reason);
    }
    if (field->use == API_FIELD_DROPPED && !asks_for_nothing(value)) {
        api_fields_warn(inquiry, "%s was ignored: %s", field->name, field->reason);
    }
    if (value->values > MAX_TREE_VALUES) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s has more than %d JSON values", field->name,
                         MAX_TREE_VALUES);
    }
    const struct field rule = {field->name, field->kind, NULL, 0, MAX_JOB_BYTES, field->other_kind};
    return !value->text || field->kind == KIND_NONE || field_check(&rule, value, error);
}

bool api_fields_read(struct excerpt *values, struct inquiry *inquiry, const struct api_field *fields,
                     size_t count, struct error *error) {
    const char **names = memory_new(count + 1, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        names[i] = fields[i].name;
        values[i] = (struct excerpt){0};
    }
    inquiry_share_members(inquiry, names);
    free(names);
    struct excerpt_cursor member = {.container = &inquiry->body};
    while (excerpt_next(&member)) {
        for (size_t i = 0; i < count && excerpt_type(&member.value) != JSON_NULL; i++) {
            if (excerpt_is_word(&member.key, fields[i].name)) {
                values[i] = member.value;
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!judge(inquiry, &fields[i], &values[i], error)) {
            return false;
        }
    }
    return inquiry->choice_count == 1 || error_set(error, ERROR_INVALID_REQUEST, "n must be 1 in this API");
}

bool api_fields_rename(struct inquiry *inquiry, enum field_id id, const char *name,
                       const struct excerpt *value, struct error *error) {
    struct field field = JOB_FIELDS[id];
    field.name = name;
    inquiry_append_member(&inquiry->shared, JOB_FIELDS[id].name, value);
    return !value->text || field_check(&field, value, error);
}

void api_fields_set_format(struct inquiry *inquiry, const struct excerpt *format) {
    struct excerpt type = job_json_member(format, "type");
    if (excerpt_is_word(&type, "json_schema") && !job_json_member(format, "json_schema").text) {
        buffer_append_text(&inquiry->shared, ",\"response_format\":{\"type\":\"json_schema\"");
        inquiry_append_member(&inquiry->shared, "json_schema", format);
        buffer_append_text(&inquiry->shared, "}");
    } else {
        inquiry_append_member(&inquiry->shared, "response_format", format);
    }
}
