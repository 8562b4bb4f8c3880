#include "request/answer_format.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_tree.h"

/* Each returns a grammar's source, or NULL with an error. */
typedef json_t *source_maker(json_t *value, struct error *error);

static json_t *refuse(struct error *error, const char *rule) {
    error_set(error, ERROR_INVALID_REQUEST, "%s", rule);
    return NULL;
}

static json_t *any_object(void) {
    return json_pack("{s{ss}}", "schema", "type", "object");
}

/* vLLM takes a schema as an object, or as its text. */
static json_t *from_json(json_t *value, struct error *error) {
    json_t *schema = json_is_object(value) ? json_incref(value) : NULL;
    struct json_slice text;
    if (json_is_string(value) &&
        !(json_slice_scan_object(&text, json_string_value(value), json_string_length(value), error) &&
          field_read_tree(&schema, &(struct field){"the schema"}, &text, error))) {
        error_prefix(error, "json");
        return NULL;
    }
    return schema ? json_pack("{so}", "schema", schema) : refuse(error, "json must be a JSON Schema");
}

static json_t *from_json_object(json_t *value, struct error *error) {
    return json_is_true(value) ? any_object() : refuse(error, "json_object must be true or false");
}

static json_t *from_regex(json_t *value, struct error *error) {
    return json_is_string(value) ? json_pack("{sO}", "regex", value)
                                 : refuse(error, "regex must be a string");
}

static json_t *from_choice(json_t *value, struct error *error) {
    bool valid = json_array_size(value) > 0;
    for (size_t i = 0; i < json_array_size(value); i++) {
        valid &= json_is_string(json_array_get(value, i));
    }
    return valid ? json_pack("{sO}", "choice", value)
                 : refuse(error, "choice must be an array of one string or more");
}

static const struct {
    const char *key;
    source_maker *make;
} STRUCTURES[] = {
    {"json", from_json},
    {"json_object", from_json_object},
    {"regex", from_regex},
    {"choice", from_choice},
};

static bool take(struct answer_format *format, enum field_id field, json_t *source, struct error *error) {
    if (source && format->source) {
        json_decref(source);
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s has set the answer's format already; give only one",
                         JOB_FIELDS[format->field].name);
    }
    if (source) {
        *format = (struct answer_format){source, field};
    }
    return source != NULL;
}

static bool resolve_response_format(struct answer_format *format, json_t *given, struct error *error) {
    const json_t *type = json_tree_member(given, "type");
    const json_t *described = json_tree_member(given, "json_schema");
    json_t *schema = json_tree_member(described, "schema");
    bool is_only_named =
        json_tree_is_word(type, "json_schema") && !schema && json_tree_member(described, "name");
    if (json_tree_is_word(type, "json_object") || is_only_named) {
        return take(format, FIELD_RESPONSE_FORMAT, any_object(), error);
    }
    if (json_tree_is_word(type, "json_schema")) {
        json_t *source = json_is_object(schema) ? json_pack("{sO}", "schema", schema)
                                                : refuse(error, "json_schema.schema must be a JSON Schema");
        return take(format, FIELD_RESPONSE_FORMAT, source, error);
    }
    return json_tree_is_word(type, "text") ||
           error_set(error, ERROR_INVALID_REQUEST, "type must be text, json_object or json_schema");
}

static bool take_structure(struct answer_format *format, const char *key, json_t *value,
                           struct error *error) {
    for (size_t i = 0; i < COUNT_OF(STRUCTURES); i++) {
        if (strcmp(key, STRUCTURES[i].key) == 0) {
            return take(format, FIELD_STRUCTURED_OUTPUTS, STRUCTURES[i].make(value, error), error);
        }
    }
    return error_set(error, ERROR_INVALID_REQUEST,
                     "\"%.40s\" is not supported; only json, json_object, regex and choice are", key);
}

/* A member that is false asks for nothing: vLLM's own clients send its switches so. */
static bool resolve_structured_outputs(struct answer_format *format, json_t *given, struct error *error) {
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        bool is_absent = json_is_null(value) || (json_is_false(value) && strcmp(key, "json") != 0);
        if (!is_absent && !take_structure(format, key, value, error)) {
            return false;
        }
    }
    return true;
}

static bool read_format(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    json_t *given = NULL;
    if (!field_read_tree(&given, field, value, error)) {
        return false;
    }
    bool valid = field == &JOB_FIELDS[FIELD_RESPONSE_FORMAT] ? resolve_response_format(out, given, error)
                                                             : resolve_structured_outputs(out, given, error);
    json_decref(given);
    return valid || error_prefix(error, "%s", field->name);
}

bool answer_format_read(struct answer_format *format, const struct json_slice *values, struct error *error) {
    const struct binding bindings[] = {
        {FIELD_RESPONSE_FORMAT, read_format, format},
        {FIELD_STRUCTURED_OUTPUTS, read_format, format},
    };
    return field_read_all(bindings, COUNT_OF(bindings), values, error);
}
