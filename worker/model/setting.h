/* Values of config.json. Each reader leaves `*out` as it is when the key is absent or null. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* NULL when the key is absent or null. */
json_t *setting_get(const json_t *object, const char *key);

/* Either may be NULL. */
bool setting_is_text(const json_t *value, const char *text);

/* An integer from 1 to `limit`. With `*out` at 0 there is no default, and the key is required. */
bool setting_read_size(int *out, const json_t *object, const char *key, int limit, struct error *error);

/* An integer from 0 to `limit`. */
bool setting_read_count(int *out, const json_t *object, const char *key, int limit, struct error *error);

/* setting_read_size, for a size that the back ends need to be a multiple of something. */
bool setting_read_multiple(int *out, const json_t *object, const char *key, int limit, int multiple,
                           struct error *error);

/* A number above 0 that f32 can hold. With `*out` at 0 there is no default, and the key is required. */
bool setting_read_number(double *out, const json_t *object, const char *key, struct error *error);

/* The same, but never required. */
bool setting_read_factor(float *out, const json_t *object, const char *key, struct error *error);

bool setting_read_flag(bool *out, const json_t *object, const char *key, struct error *error);

/* Says that this value of `key` is not supported, and then the advice. Returns false. */
bool setting_refuse(const char *key, const json_t *value, const char *advice, struct error *error);

/* A new value from its spelling in a table: JSON, except that a text has no quotes. */
json_t *setting_parse(const char *spelling);

/* A setting that changes the arithmetic. It must be absent, null, or one of `values`, which are spelt for
 * setting_parse. The case of a text does not matter. */
struct setting_rule {
    const char *key;
    const char *values[3];
};

/* `rules` ends with a zeroed one. Without `advice`, a refusal names the rule's first value. */
bool setting_check_rules(const struct setting_rule *rules, const json_t *object, const char *advice,
                         struct error *error);
