/* The JSON values that a schema holds: in "enum", in "const" and as bounds. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "grammar/schema_parts.h"

enum value_type schema_type_named(const json_t *name) {
    static const struct {
        const char *name;
        enum value_type type;
    } NAMES[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    for (size_t i = 0; i < COUNT_OF(NAMES) && json_is_string(name); i++) {
        if (strcmp(NAMES[i].name, json_string_value(name)) == 0) {
            return NAMES[i].type;
        }
    }
    return 0;
}

bool schema_is_number(const json_t *value) {
    return json_is_number(value) || wide_json_number(value);
}

long double schema_number(const json_t *number) {
    const char *wide = json_is_object(number) ? wide_json_number(number) : NULL;
    if (wide) {
        return strtold(wide, NULL);
    }
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

bool schema_number_is_rounded(const json_t *number) {
    const char *wide = wide_json_number(number);
    if (!wide) {
        return false;
    }
    char digits[MAX_NUMERAL_LENGTH + 1];
    int length = snprintf(digits, sizeof digits, "%.0Lf", schema_number(number));
    return length > MAX_NUMERAL_LENGTH || strcmp(digits, wide) != 0;
}

enum value_type schema_type_of(const json_t *value) {
    static const enum value_type TYPES[] = {
        [JSON_OBJECT] = TYPE_OBJECT, [JSON_ARRAY] = TYPE_ARRAY,   [JSON_STRING] = TYPE_STRING,
        [JSON_TRUE] = TYPE_BOOLEAN,  [JSON_FALSE] = TYPE_BOOLEAN, [JSON_NULL] = TYPE_NULL,
    };
    if (schema_is_number(value)) {
        return json_real_value(value) == floor(json_real_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    }
    return value ? TYPES[json_typeof(value)] : 0;
}

bool schema_are_equal(struct compilation *compilation, json_t *left, json_t *right) {
    if (json_is_string(left)) {
        return compilation_spend(compilation, 2 + json_string_length(left) / 64) && json_equal(left, right);
    }
    enum value_type type = schema_type_of(left);
    if (!compilation_spend(compilation, 6) || type != schema_type_of(right)) {
        return false;
    }
    if (type & TYPE_NUMBER) {
        return schema_number(left) == schema_number(right);
    }
    if (json_array_size(left) != json_array_size(right) ||
        json_object_size(left) != json_object_size(right)) {
        return false;
    }
    const char *key;
    size_t at;
    json_t *part;
    json_array_foreach (left, at, part) {
        if (!schema_are_equal(compilation, part, json_array_get(right, at))) {
            return false;
        }
    }
    json_object_keylen_foreach (left, key, at, part) {
        if (!compilation_spend(compilation, at / 8) ||
            !schema_are_equal(compilation, part, json_object_getn(right, key, at))) {
            return false;
        }
    }
    return type & (TYPE_ARRAY | TYPE_OBJECT) || left == right;
}

json_t *schema_describe(struct schema_compiler *compiler, json_t *value) {
    compilation_spend(compiler->compilation, 150 * (json_array_size(value) + json_object_size(value)));
    json_t *part;
    if (json_is_array(value)) {
        json_t *items = json_array();
        size_t index;
        json_array_foreach (value, index, part) {
            json_array_append_new(items, json_pack("{s:O}", "const", part));
        }
        return schema_keep(compiler, json_pack("{s:s, s:o, s:b, s:I}", "type", "array", "prefixItems", items,
                                               "items", false, "minItems", (json_int_t)index));
    }
    json_t *properties = json_object();
    json_t *required = json_array();
    const char *key;
    size_t length;
    json_object_keylen_foreach (value, key, length, part) {
        json_object_setn_new(properties, key, length, json_pack("{s:O}", "const", part));
        json_array_append_new(required, json_stringn(key, length));
    }
    return schema_keep(compiler, json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties,
                                           "required", required, "additionalProperties", false));
}
