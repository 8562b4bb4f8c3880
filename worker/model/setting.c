#include "model/setting.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

json_t *setting_get(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool setting_is_text(const json_t *value, const char *text) {
    return text && json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool read_integer(int *out, const json_t *object, const char *key, int least, int most,
                         struct error *error) {
    const json_t *value = setting_get(object, key);
    json_int_t integer = value ? json_integer_value(value) : *out;
    if ((value && !json_is_integer(value)) || integer < least || integer > most) {
        return error_set(error, ERROR_SETUP, "%s must be an integer from %d to %d", key, least, most);
    }
    *out = (int)integer;
    return true;
}

bool setting_read_size(int *out, const json_t *object, const char *key, int limit, struct error *error) {
    return read_integer(out, object, key, 1, limit, error);
}

bool setting_read_count(int *out, const json_t *object, const char *key, int limit, struct error *error) {
    return read_integer(out, object, key, 0, limit, error);
}

bool setting_read_multiple(int *out, const json_t *object, const char *key, int limit, int multiple,
                           struct error *error) {
    return setting_read_size(out, object, key, limit, error) &&
           (*out % multiple == 0 ||
            error_set(error, ERROR_SETUP, "%s %d is not supported; use a model where it is a multiple of %d",
                      key, *out, multiple));
}

bool setting_read_number(double *out, const json_t *object, const char *key, struct error *error) {
    const json_t *value = setting_get(object, key);
    double number = value ? json_number_value(value) : *out;
    if (number < FLT_MIN || number > FLT_MAX) {
        return error_set(error, ERROR_SETUP, "%s must be a number above 0 that fits 32 bits", key);
    }
    *out = number;
    return true;
}

bool setting_read_factor(float *out, const json_t *object, const char *key, struct error *error) {
    double number = *out;
    bool valid = !setting_get(object, key) || setting_read_number(&number, object, key, error);
    *out = (float)number;
    return valid;
}

bool setting_read_flag(bool *out, const json_t *object, const char *key, struct error *error) {
    const json_t *value = setting_get(object, key);
    if (value && !json_is_boolean(value)) {
        return error_set(error, ERROR_SETUP, "%s must be true or false", key);
    }
    *out = value ? json_is_true(value) : *out;
    return true;
}

bool setting_refuse(const char *key, const json_t *value, const char *advice, struct error *error) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(8));
    error_set(error, ERROR_SETUP, "%s %.120s is not supported; %s", key, text, advice);
    free(text);
    return false;
}

json_t *setting_parse(const char *spelling) {
    json_t *value = json_loads(spelling, JSON_DECODE_ANY, NULL);
    return value ? value : json_string(spelling);
}

static bool follows_rule(const json_t *value, const struct setting_rule *rule) {
    bool follows = !value;
    for (size_t i = 0; !follows && i < COUNT_OF(rule->values) && rule->values[i]; i++) {
        json_t *allowed = setting_parse(rule->values[i]);
        bool are_texts = json_is_string(value) && json_is_string(allowed);
        follows = are_texts ? strcasecmp(json_string_value(value), rule->values[i]) == 0
                            : json_equal(value, allowed);
        json_decref(allowed);
    }
    return follows;
}

bool setting_check_rules(const struct setting_rule *rules, const json_t *object, const char *advice,
                         struct error *error) {
    for (const struct setting_rule *rule = rules; rule->key; rule++) {
        const json_t *value = setting_get(object, rule->key);
        if (!follows_rule(value, rule)) {
            char *usual =
                memory_format("use a model where it is %s", rule->values[0] ? rule->values[0] : "null");
            setting_refuse(rule->key, value, advice ? advice : usual, error);
            free(usual);
            return false;
        }
    }
    return true;
}
