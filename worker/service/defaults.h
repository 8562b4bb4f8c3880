/* What a job gets when it does not say: generation_config.json, under the operator's override. */
#pragma once

#include "service/service.h"

struct defaults {
    struct sampling sampling;
    int32_t max_tokens; /* 0 for the rest of the context */
    int32_t min_tokens;
    int32_t min_length; /* counts the prompt; only without min_tokens */
    struct tokens end_tokens;
    struct bans bans;     /* they hold for every job */
    json_t *stop_strings; /* an array, or NULL */
};

/* Fails with ERROR_SETUP. Call defaults_free afterwards, on failure too. */
bool defaults_load(struct defaults *defaults, const struct service_settings *settings, struct error *error);

/* A new object in the form of generation_config.json, to be written with DEFAULTS_JSON_FLAGS. */
json_t *defaults_export(const struct defaults *defaults);
#define DEFAULTS_JSON_FLAGS JSON_REAL_PRECISION(15)

/* Makes equal defaults of that. Call defaults_free afterwards, on failure too. */
bool defaults_import(struct defaults *defaults, const json_t *exported, int vocabulary_size,
                     struct error *error);

/* A new array. */
json_t *defaults_list_tokens(const struct tokens *tokens);

void defaults_free(struct defaults *defaults);
