#include "protocol/field_values.h"

#include <math.h>

#include "base/text.h"
#include "base/tokens.h"
#include "base/wide_json.h"
#include "protocol/envelope.h"

enum {
    QUOTED_BYTES = 40
};

static const struct {
    const char *noun;
    const char *unit; /* of its range; NULL when it has none */
} KINDS[] = {
    [KIND_TEXT] = {"a string", " bytes"},
    [KIND_INTEGER] = {"a whole number", ""},
    [KIND_NUMBER] = {"a number", ""},
    [KIND_BOOLEAN] = {"true or false", NULL},
    [KIND_TEXTS] = {"a string or an array", " strings"},
    [KIND_INTEGERS] = {"an array", " token ids"},
    [KIND_ARRAY] = {"an array", " entries"},
    [KIND_OBJECT] = {"an object", " entries"},
};

static bool in_range(const struct field *field, long double amount) {
    return amount >= field->minimum && amount <= field->maximum;
}

static bool is_whole_in_range(const struct field *field, long double number) {
    return in_range(field, number) && number == truncl(number);
}

static bool fits(const struct field *field, enum field_kind kind, const struct json_slice *value) {
    json_type type = json_slice_type(value);
    switch (kind) {
    case KIND_TEXT:
        return type == JSON_STRING;
    case KIND_INTEGER:
        return type == JSON_REAL && is_whole_in_range(field, json_slice_number(value));
    case KIND_NUMBER:
        return type == JSON_REAL && in_range(field, json_slice_number(value));
    case KIND_BOOLEAN:
        return type == JSON_TRUE || type == JSON_FALSE;
    case KIND_TEXTS:
        return type == JSON_STRING || fits(field, KIND_ARRAY, value);
    case KIND_INTEGERS:
    case KIND_ARRAY:
        return type == JSON_ARRAY && in_range(field, value->entries);
    case KIND_OBJECT:
        return type == JSON_OBJECT && in_range(field, value->entries);
    case KIND_NONE:
        break;
    }
    return false;
}

static void describe(struct buffer *out, const struct field *field, enum field_kind kind) {
    const char *unit = KINDS[kind].unit;
    buffer_append_text(out, KINDS[kind].noun);
    if (unit && field->maximum == MAX_JOB_BYTES) {
        /* The job's own size is the only upper limit. */
        buffer_append_text(out, kind == KIND_INTEGERS ? " of token ids" : "");
        buffer_append_text(out, field->minimum > 0 ? " that is not empty" : "");
    } else if (unit) {
        buffer_format(out, " %s %.19Lg to %.19Lg%s", *unit ? "of" : "from", field->minimum, field->maximum,
                      unit);
    }
}

/* Fails with what the field must be, and the start of what it is. */
static bool refuse(const struct field *field, const struct json_slice *value, struct error *error) {
    struct buffer wanted = {0};
    if (field->wanted) {
        buffer_append_text(&wanted, field->wanted);
    } else {
        describe(&wanted, field, field->kind);
    }
    if (!field->wanted && field->other_kind != KIND_NONE) {
        buffer_append_text(&wanted, ", or ");
        describe(&wanted, field, field->other_kind);
    }
    size_t quoted = text_cut(value->text, value->length, QUOTED_BYTES);
    error_set(error, ERROR_INVALID_REQUEST, "%s must be %s; it is %.*s%s", field->name, wanted.data,
              (int)quoted, value->text, quoted < value->length ? "..." : "");
    buffer_free(&wanted);
    return false;
}

bool field_check(const struct field *field, const struct json_slice *value, struct error *error) {
    return fits(field, field->kind, value) || fits(field, field->other_kind, value) ||
           refuse(field, value, error);
}

bool field_read_boolean(void *out, const struct field *field, const struct json_slice *value,
                        struct error *error) {
    (void)field;
    (void)error;
    *(bool *)out = json_slice_type(value) == JSON_TRUE;
    return true;
}

bool field_read_int32(void *out, const struct field *field, const struct json_slice *value,
                      struct error *error) {
    (void)field;
    (void)error;
    *(int32_t *)out = (int32_t)json_slice_number(value);
    return true;
}

bool field_read_int64(void *out, const struct field *field, const struct json_slice *value,
                      struct error *error) {
    (void)field;
    (void)error;
    *(int64_t *)out = (int64_t)json_slice_number(value);
    return true;
}

bool field_read_float(void *out, const struct field *field, const struct json_slice *value,
                      struct error *error) {
    (void)field;
    (void)error;
    *(float *)out = (float)json_slice_number(value);
    return true;
}

bool field_read_text(void *out, const struct field *field, const struct json_slice *value,
                     struct error *error) {
    struct buffer *text = out;
    json_slice_append_text(text, value);
    return in_range(field, text->length) || refuse(field, value, error);
}

bool field_read_tokens(void *out, const struct field *field, const struct json_slice *value,
                       struct error *error) {
    static const struct field token = {"a token id", KIND_INTEGER, NULL, 0, INT32_MAX};
    struct json_slice_cursor cursor = {.container = value};
    while (json_slice_next(&cursor)) {
        long double id = json_slice_type(&cursor.value) == JSON_REAL ? json_slice_number(&cursor.value) : -1;
        if (!is_whole_in_range(&token, id)) {
            refuse(&token, &cursor.value, error);
            return error_prefix(error, "%s[%zu]", field->name, cursor.count - 1);
        }
        tokens_push(out, (int32_t)id);
    }
    return true;
}

bool field_read_tree(void *out, const struct field *field, const struct json_slice *value,
                     struct error *error) {
    if (value->depth > MAX_NESTING) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s is nested %zu deep; the limit is %d", field->name,
                         value->depth, MAX_NESTING);
    }
    if (value->values > MAX_TREE_VALUES) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s holds %zu JSON values; the limit is %d",
                         field->name, value->values, MAX_TREE_VALUES);
    }
    json_error_t problem;
    json_t *tree = wide_json_load(value->text, value->length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    *(json_t **)out = tree;
    return tree ||
           error_set(error, ERROR_INVALID_REQUEST, "%s cannot be read: %s", field->name, problem.text);
}

bool field_read_all(const struct binding *bindings, size_t count, const struct json_slice *values,
                    struct error *error) {
    bool all_read = true;
    struct error later;
    for (size_t i = 0; i < count; i++) {
        const struct field *field = &JOB_FIELDS[bindings[i].field];
        const struct json_slice *value = &values[bindings[i].field];
        struct error *report = all_read ? error : &later;
        if (value->text) {
            all_read &=
                field_check(field, value, report) && bindings[i].read(bindings[i].out, field, value, report);
        }
    }
    return all_read;
}
