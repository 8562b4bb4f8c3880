#include "producer-tools/shared/job_flags.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/wide_json.h"
#include "producer-tools/shared/job_format.h"
#include "protocol/tool_calls.h"

static const struct {
    enum option_kind kind;
    const char *placeholder;
} FLAG_FORMS[] = {
    [KIND_TEXT] = {OPTION_TEXT, "TEXT"},     [KIND_INTEGER] = {OPTION_INTEGER, "N"},
    [KIND_NUMBER] = {OPTION_REAL, "NUMBER"}, [KIND_BOOLEAN] = {OPTION_SWITCH, NULL},
    [KIND_TEXTS] = {OPTION_LIST, "TEXT"},    [KIND_INTEGERS] = {OPTION_LIST, "ID,..."},
    [KIND_OBJECT] = {OPTION_JSON, "JSON"},   [KIND_ARRAY] = {OPTION_TEXT, "JSON"},
};

static void name_flag(char name[JOB_FLAG_NAME_SIZE], const struct field *field) {
    snprintf(name, JOB_FLAG_NAME_SIZE, "%s", field->name);
    for (char *at = name; (at = strchr(at, '_')); at++) {
        *at = '-';
    }
}

struct option_table job_flags_table(struct job_flags *flags) {
    size_t count = 0;
    for (const struct field *field = JOB_FIELDS; field < JOB_FIELDS + FIELD_COUNT; field++) {
        if (!field->help) {
            continue;
        }
        char *name = flags->names[count];
        name_flag(name, field);
        flags->specs[count++] = (struct option_spec){
            .name = name,
            .kind = FLAG_FORMS[field->kind].kind,
            .placeholder = FLAG_FORMS[field->kind].placeholder,
            .help = field->help,
            .minimum = field->minimum,
            .maximum = field->maximum,
            .short_name = name[1] ? '\0' : name[0],
            .may_be_empty = field->minimum == 0,
            .flag_only = true,
        };
    }
    flags->specs[count++] = (struct option_spec){
        "schema", OPTION_TEXT, 0, "FILE", "Answer in JSON that fits this JSON Schema", .flag_only = true};
    return (struct option_table){"Job fields (flags only)", flags->specs, count};
}

static bool append_token_ids(json_t *ids, const char *text) {
    char *end;
    do {
        long id = strtol(text, &end, 10);
        if (end == text || id < 0 || id > INT32_MAX) {
            return false;
        }
        json_array_append_new(ids, json_integer(id));
        text = end + 1;
    } while (*end == ',');
    return !*end;
}

/* NULL unless each of `texts` is ids with commas between them. */
static json_t *read_token_ids(const json_t *texts, struct error *error) {
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        if (!append_token_ids(ids, json_string_value(json_array_get(texts, i)))) {
            error_set(error, ERROR_SETUP, "must be token ids, as in 2,17");
            json_decref(ids);
            return NULL;
        }
    }
    return ids;
}

static bool is_utf8(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!is_utf8(json_array_get(value, i))) {
            return false;
        }
    }
    return !json_is_string(value) || text_is_valid(json_string_value(value), json_string_length(value));
}

static json_t *read_array(const json_t *text, struct error *error) {
    json_t *array =
        wide_json_parse(json_string_value(text), json_string_length(text), JSON_DECODE_ANY, error);
    if (!array) {
        error_prefix(error, "must be a JSON array");
    } else if (!json_is_array(array)) {
        error_set(error, ERROR_SETUP, "must be a JSON array");
        json_decref(array);
        return NULL;
    }
    return array;
}

/* Besides the words of the field, the flag takes a tool's name, or the object that names one. */
static json_t *read_tool_choice(json_t *text) {
    enum tool_choice choice;
    if (tool_choice_of_word(&choice, text)) {
        return json_incref(text);
    }
    json_t *object = wide_json_load(json_string_value(text), json_string_length(text), 0, NULL);
    return object ? object : json_pack("{sss{sO}}", "type", "function", "function", "name", text);
}

/* An error's message lacks its subject: "must be ...". */
static json_t *read_value(const struct field *field, json_t *given, struct error *error) {
    if (field == &JOB_FIELDS[FIELD_TOOL_CHOICE]) {
        return read_tool_choice(given);
    }
    if (field->kind == KIND_ARRAY) {
        return read_array(given, error);
    }
    return field->kind == KIND_INTEGERS ? read_token_ids(given, error) : json_incref(given);
}

bool job_flags_apply(json_t *job, const struct options *options, struct error *error) {
    for (const struct field *field = JOB_FIELDS; field < JOB_FIELDS + FIELD_COUNT; field++) {
        char name[JOB_FLAG_NAME_SIZE];
        name_flag(name, field);
        json_t *given = field->help ? options_value(options, name) : NULL;
        if (!given) {
            continue;
        }
        if (!is_utf8(given)) {
            return error_set(error, ERROR_SETUP, "--%s must be UTF-8 text", name);
        }
        json_t *value = read_value(field, given, error);
        if (!value) {
            return error_set(error, ERROR_SETUP, "--%s %s", name, error->message);
        }
        json_object_set_new(job, field->name, value);
    }
    const char *schema = json_string_value(options_value(options, "schema"));
    return !schema || job_format_set_schema(job, schema, error);
}
