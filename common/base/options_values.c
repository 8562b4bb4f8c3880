#include <errno.h>
#include <float.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/options_parts.h"
#include "base/wide_json.h"

static json_t *refuse(struct error *error, const char *reason) {
    error_set(error, ERROR_SETUP, "%s", reason);
    return NULL;
}

static json_t *parse_switch(const struct option_spec *spec, const char *text, struct error *error) {
    (void)spec;
    static const char *const spellings[][2] = {{"false", "true"}, {"0", "1"}, {"no", "yes"}, {"off", "on"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        for (int value = 0; value < 2; value++) {
            if (strcasecmp(text, spellings[i][value]) == 0) {
                return json_boolean(value);
            }
        }
    }
    return refuse(error, "must be true or false");
}

static bool check_number(const struct option_spec *spec, bool parsed, double number, struct error *error) {
    if (parsed && number >= spec->minimum && number <= spec->maximum) {
        return true;
    }
    const char *noun = spec->kind == OPTION_INTEGER ? "a whole number" : "a number";
    return error_set(error, ERROR_SETUP, "must be %s from %.15g to %.15g", noun, spec->minimum,
                     spec->maximum);
}

static json_t *parse_integer(const struct option_spec *spec, const char *text, struct error *error) {
    char *end;
    errno = 0;
    json_int_t number = strtoll(text, &end, 10);
    bool parsed = errno == 0 && end != text && !*end;
    return check_number(spec, parsed, (double)number, error) ? json_integer(number) : NULL;
}

static json_t *parse_real(const struct option_spec *spec, const char *text, struct error *error) {
    char *end;
    double number = strtod(text, &end);
    return check_number(spec, end != text && !*end, number, error) ? json_real(number) : NULL;
}

static json_t *parse_text(const struct option_spec *spec, const char *text, struct error *error) {
    return *text || spec->may_be_empty ? json_string_nocheck(text) : refuse(error, "must not be empty");
}

void option_append_choices(struct buffer *out, const struct option_spec *spec, const char *separator) {
    for (size_t i = 0; spec->choices[i]; i++) {
        buffer_format(out, "%s%s", i > 0 ? separator : "", spec->choices[i]);
    }
}

static json_t *parse_choice(const struct option_spec *spec, const char *text, struct error *error) {
    for (int i = 0; spec->choices[i]; i++) {
        if (strcasecmp(text, spec->choices[i]) == 0) {
            return json_integer(i);
        }
    }
    struct buffer choices = {0};
    option_append_choices(&choices, spec, ", ");
    error_set(error, ERROR_SETUP, "must be one of: %s", buffer_text(&choices));
    buffer_free(&choices);
    return NULL;
}

/* NULL unless `value` is a string that C can hold. */
static const char *plain_string(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

/* A string, number or boolean as a flag would spell it, for the caller to free; otherwise NULL. */
static char *spell_scalar(const json_t *value) {
    if (json_is_real(value)) {
        /* Programs that write JSON often spell a whole number as 4096.0. */
        return memory_format("%.*g", DBL_DIG, json_real_value(value));
    }
    if (json_is_integer(value) || json_is_boolean(value)) {
        return json_dumps(value, JSON_ENCODE_ANY);
    }
    return memory_copy_text(plain_string(value));
}

static json_t *check_list(const struct option_spec *spec, json_t *items, struct error *error) {
    if (spec->lists_keys && json_is_array(items) && json_array_size(items) == 0) {
        return refuse(error, "has no key; leave it out to let everyone in");
    }
    bool valid = json_is_array(items);
    for (size_t i = 0; valid && i < json_array_size(items); i++) {
        const char *item = plain_string(json_array_get(items, i));
        valid = item && *item;
    }
    return valid ? json_incref(items) : refuse(error, "must be a list of strings, none of them empty");
}

static json_t *split_at_commas(const char *text) {
    json_t *items = json_array();
    do {
        size_t length = strcspn(text, ",");
        json_array_append_new(items, json_stringn_nocheck(text, length));
        text += length;
    } while (*text++);
    return items;
}

static json_t *parse_list(const struct option_spec *spec, const char *text, struct error *error) {
    json_t *items = *text == '[' ? json_loads(text, 0, NULL) : NULL;
    if (!items && spec->lists_keys) {
        items = json_pack("[o]", json_string_nocheck(text));
    } else if (*text != '[') {
        items = split_at_commas(text);
    }
    json_t *list = check_list(spec, items, error);
    json_decref(items);
    return list;
}

static json_t *parse_object(const struct option_spec *spec, const char *text, struct error *error) {
    (void)spec;
    static const char expected[] = "must be a JSON object, as in {\"key\": \"value\"}";
    json_t *object = wide_json_parse(text, strlen(text), JSON_DECODE_ANY, error);
    if (!object) {
        error_prefix(error, "%s", expected);
    } else if (!json_is_object(object)) {
        json_decref(object);
        return refuse(error, expected);
    }
    return object;
}

static json_t *pairs_from_object(json_t *object, struct error *error) {
    json_t *pairs = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char *text = spell_scalar(value);
        if (text) {
            json_object_set_new(pairs, key, json_string(text));
            free(text);
        } else if (!json_is_null(value)) {
            error_set(error, ERROR_SETUP, "must have a string, a number or a boolean for \"%s\"", key);
            json_decref(pairs);
            return NULL;
        }
    }
    return pairs;
}

static json_t *parse_pairs(const struct option_spec *spec, const char *text, struct error *error) {
    json_t *object = parse_object(spec, text, error);
    json_t *pairs = object ? pairs_from_object(object, error) : NULL;
    json_decref(object);
    return pairs;
}

static json_t *pairs_from_flags(json_t *texts, struct error *error) {
    json_t *pairs = json_object();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        size_t key_length = strcspn(text, "=");
        if (key_length == 0 || !text[key_length]) {
            json_decref(pairs);
            return refuse(error, "must be followed by KEY=VALUE");
        }
        json_object_setn_new_nocheck(pairs, text, key_length, json_string_nocheck(text + key_length + 1));
    }
    return pairs;
}

json_t *option_from_text(const struct option_spec *spec, const char *text, struct error *error) {
    static json_t *(*const parsers[])(const struct option_spec *, const char *, struct error *) = {
        [OPTION_SWITCH] = parse_switch, [OPTION_INTEGER] = parse_integer, [OPTION_REAL] = parse_real,
        [OPTION_TEXT] = parse_text,     [OPTION_CHOICE] = parse_choice,   [OPTION_LIST] = parse_list,
        [OPTION_JSON] = parse_object,   [OPTION_PAIRS] = parse_pairs,
    };
    return parsers[spec->kind](spec, text, error);
}

json_t *option_from_flags(const struct option_spec *spec, json_t *texts, struct error *error) {
    if (spec->kind == OPTION_LIST) {
        return check_list(spec, texts, error);
    }
    if (spec->kind == OPTION_PAIRS) {
        return pairs_from_flags(texts, error);
    }
    const char *last = json_string_value(json_array_get(texts, json_array_size(texts) - 1));
    return option_from_text(spec, last, error);
}

json_t *option_from_file(const struct option_spec *spec, json_t *value, struct error *error) {
    if (spec->kind == OPTION_TEXT && !plain_string(value)) {
        return refuse(error, "must be a string");
    }
    if (spec->kind == OPTION_LIST && !plain_string(value)) {
        return check_list(spec, value, error);
    }
    bool is_scalar = plain_string(value) || json_is_real(value);
    char *text = is_scalar ? spell_scalar(value) : json_dumps(value, JSON_ENCODE_ANY);
    json_t *result = option_from_text(spec, text, error);
    free(text);
    return result;
}
