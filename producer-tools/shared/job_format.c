#include "producer-tools/shared/job_format.h"

#include <string.h>

#include "base/file.h"
#include "base/wide_json.h"
#include "protocol/job_body.h"
#include "protocol/json_slice.h"

const char JOB_FORMAT_CUT_OFF[] =
    "the answer reached max_tokens or the end of the context before it was complete";

/* A file may have the schema as OpenAI's response_format wraps it, which as a schema would allow anything. */
static struct json_slice unwrap(struct json_slice schema) {
    struct json_slice inner = json_slice_member(&schema, "json_schema");
    schema = json_slice_type(&inner) == JSON_OBJECT ? inner : schema;
    inner = json_slice_member(&schema, "schema");
    return json_slice_type(&inner) == JSON_OBJECT && !json_slice_member(&schema, "properties").text ? inner
                                                                                                    : schema;
}

/* As text, so that its numbers stay as they were written. */
static bool read_schema(struct buffer *out, const char *path, struct error *error) {
    struct buffer text = {0};
    struct json_slice schema;
    bool is_valid = file_read_text(&text, path, error);
    if (is_valid && json_slice_scan_object(&schema, buffer_text(&text), text.length, error)) {
        schema = unwrap(schema);
        json_slice_append_compact(out, &schema);
    } else if (is_valid) {
        json_decref(wide_json_parse(buffer_text(&text), text.length, 0, error)); /* it says more of a slip */
        error->code = ERROR_SETUP;
        is_valid = error_prefix(error, "%s is not a JSON object", path);
    }
    buffer_free(&text);
    return is_valid;
}

bool job_format_set_schema(json_t *job, const char *path, struct error *error) {
    if (json_object_get(job, "response_format") || json_object_get(job, "structured_outputs")) {
        return error_set(error, ERROR_SETUP,
                         "give only one of --schema, --response-format and --structured-outputs");
    }
    struct buffer schema = {0};
    bool is_valid = read_schema(&schema, path, error) || error_prefix(error, "--schema");
    if (is_valid) {
        json_object_set_new(job, "structured_outputs", json_pack("{s:s}", "json", schema.data));
        json_object_set_new(job, "response_format", json_null());
    }
    buffer_free(&schema);
    return is_valid;
}

static bool asks_for_format(const struct json_slice *values) {
    struct json_slice type = json_slice_member(&values[FIELD_RESPONSE_FORMAT], "type");
    bool asks = type.text && !json_slice_is_word(&type, "text");
    struct json_slice_cursor member = {.container = &values[FIELD_STRUCTURED_OUTPUTS]};
    while (!asks && json_slice_next(&member)) {
        asks = json_slice_type(&member.value) != JSON_NULL && json_slice_type(&member.value) != JSON_FALSE;
    }
    return asks;
}

bool job_format_is_given(const struct buffer *members) {
    if (!strstr(buffer_text(members), JOB_FIELDS[FIELD_RESPONSE_FORMAT].name) &&
        !strstr(buffer_text(members), JOB_FIELDS[FIELD_STRUCTURED_OUTPUTS].name)) {
        return false;
    }
    struct buffer text = {0};
    buffer_format(&text, "{%s}", members->data + 1);
    struct job_body *job = job_body_new(text.data, text.length);
    struct members found = {.field_count = FIELD_COUNT};
    bool is_given = members_find(&found, job, &(struct error){0}) && asks_for_format(found.values);
    job_body_free(job);
    return is_given;
}
