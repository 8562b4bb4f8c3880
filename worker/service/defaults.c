#include "service/defaults.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hub/checkpoint_source.h"
#include "request/request.h"
#include "service/generation_keys.h"

static const char *const KEYS[] = {
    "temperature",        "top_p",          "top_k",     "min_p",
    "repetition_penalty", "max_new_tokens", "do_sample", "eos_token_id",
};

static const struct defaults NEUTRAL = {.sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1}};

/* The defaults while their sources are laid over one another. */
struct layers {
    struct defaults *defaults;
    int vocabulary_size;
    bool greedy;
    bool scores; /* the model draws no tokens */
};

static bool is_given(const json_t *value) {
    return value && !json_is_null(value);
}

static bool read_end_tokens(struct layers *layers, const json_t *source, struct error *error) {
    const json_t *ids = json_object_get(source, "eos_token_id");
    if (!is_given(ids)) {
        return true;
    }
    tokens_free(&layers->defaults->end_tokens);
    size_t count = json_is_array(ids) ? json_array_size(ids) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        json_int_t token = json_is_integer(id) ? json_integer_value(id) : -1;
        if (token < 0 || token >= layers->vocabulary_size) {
            return error_set(error, ERROR_SETUP,
                             "eos_token_id must be a token id from 0 to %d, or an array of them",
                             layers->vocabulary_size - 1);
        }
        tokens_push(&layers->defaults->end_tokens, (int32_t)token);
    }
    return true;
}

/* Through the jobs' own reader, so that a default has the limits of its field. */
static bool read_numbers(struct defaults *defaults, const json_t *source, struct error *error) {
    json_t *wanted = json_object();
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        json_object_set(wanted, KEYS[i], json_object_get(source, KEYS[i]));
    }
    char *text = json_dumps(wanted, DEFAULTS_JSON_FLAGS);
    bool valid = request_read_defaults(&defaults->sampling, &defaults->max_tokens, text, error);
    free(text);
    json_decref(wanted);
    return valid;
}

static bool lay_over(struct layers *layers, const json_t *source, struct error *error) {
    const json_t *do_sample = json_object_get(source, "do_sample");
    if (json_is_boolean(do_sample)) {
        layers->greedy = json_is_false(do_sample);
    } else if (is_given(do_sample)) {
        return error_set(error, ERROR_SETUP, "do_sample must be true or false");
    } else if (is_given(json_object_get(source, "temperature"))) {
        layers->greedy = false;
    }
    return read_numbers(layers->defaults, source, error) && read_end_tokens(layers, source, error) &&
           (layers->scores || generation_keys_read(layers->defaults, source, error));
}

static bool check_override_key(const char *key, struct error *error) {
    struct buffer known = {0};
    bool found = generation_keys_has(key);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        found |= strcmp(key, KEYS[i]) == 0;
        buffer_format(&known, "%s%s", i > 0 ? ", " : "", KEYS[i]);
    }
    if (!found) {
        generation_keys_list_applied(&known);
        error_set(error, ERROR_SETUP, "\"%s\" is none of %s", key, known.data);
    }
    buffer_free(&known);
    return found;
}

static bool check_override(json_t *override, struct error *error) {
    if (!json_is_object(override)) {
        return error_set(error, ERROR_SETUP, "it must be a JSON object, such as {\"temperature\": 0.5}");
    }
    for (void *entry = json_object_iter(override); entry; entry = json_object_iter_next(override, entry)) {
        if (!check_override_key(json_object_iter_key(entry), error)) {
            return false;
        }
    }
    return true;
}

/* Reads only what no later source replaces, so that the override can mend a bad value in a file. */
static bool lay_checkpoint(struct layers *layers, const struct checkpoint_source *checkpoint,
                           json_t *override, struct error *error) {
    json_t *generation = checkpoint->ops->read_json(checkpoint, FILE_GENERATION_CONFIG, 0, error);
    json_t *config = generation ? checkpoint->ops->read_json(checkpoint, FILE_CONFIG, 0, error) : NULL;
    bool valid = config != NULL;
    if (valid && !is_given(json_object_get(generation, "eos_token_id")) &&
        !json_object_get(override, "eos_token_id")) {
        valid = read_end_tokens(layers, config, error) ||
                checkpoint_source_prefix_error(checkpoint, FILE_CONFIG, error);
    }
    for (void *entry = json_object_iter(override); entry; entry = json_object_iter_next(override, entry)) {
        json_object_del(generation, json_object_iter_key(entry));
    }
    if (valid && !lay_over(layers, generation, error)) {
        char *path = checkpoint->ops->locate(checkpoint, FILE_GENERATION_CONFIG);
        valid = error_prefix(error, "%s (--override-generation-config replaces its values)", path);
        free(path);
    }
    json_decref(generation);
    json_decref(config);
    return valid;
}

/* A chat model's turn often ends with a token that only its tokenizer's settings name. */
static void add_tokenizer_end(struct layers *layers, const struct service_settings *settings) {
    const char *spelling = chat_template_end_token(settings->chat);
    int32_t token = spelling ? tokenizer_find(settings->tokenizer, spelling) : -1;
    if (token >= 0 && token < layers->vocabulary_size) {
        tokens_push(&layers->defaults->end_tokens, token);
    }
}

bool defaults_load(struct defaults *defaults, const struct service_settings *settings, struct error *error) {
    static const char option[] = "--override-generation-config";
    *defaults = NEUTRAL;
    const struct model_info *info = runner_model_info(settings->runner);
    struct layers layers = {defaults, info->config.vocabulary_size, .scores = info->score_count > 0};

    const char *text = settings->generation_override;
    json_t *override = text ? json_loads(text, 0, NULL) : json_object();
    bool valid = (check_override(override, error) || error_prefix(error, option)) &&
                 lay_checkpoint(&layers, settings->source, override, error) &&
                 (lay_over(&layers, override, error) || error_prefix(error, option));
    json_decref(override);
    if (!valid) {
        error->code = ERROR_SETUP;
        return false;
    }
    if (layers.greedy) {
        defaults->sampling.temperature = 0;
    }
    add_tokenizer_end(&layers, settings);
    return true;
}

/* With the fewest digits that give the same float: 0.01f, written out, is below a field's limit of 0.01. */
static double shortest(float value) {
    char text[32];
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((float)strtod(text, NULL) == value) {
            break;
        }
    }
    return strtod(text, NULL);
}

json_t *defaults_list_tokens(const struct tokens *tokens) {
    json_t *list = json_array();
    for (size_t i = 0; i < tokens->count; i++) {
        json_array_append_new(list, json_integer(tokens->ids[i]));
    }
    return list;
}

json_t *defaults_export(const struct defaults *defaults) {
    const struct sampling *sampling = &defaults->sampling;
    json_t *exported =
        json_pack("{sf sf si sf sf so* so}", "temperature", shortest(sampling->temperature), "top_p",
                  shortest(sampling->top_p), "top_k", sampling->top_k, "min_p", shortest(sampling->min_p),
                  "repetition_penalty", shortest(sampling->repetition_penalty), "max_new_tokens",
                  defaults->max_tokens > 0 ? json_integer(defaults->max_tokens) : NULL, "eos_token_id",
                  defaults_list_tokens(&defaults->end_tokens));
    generation_keys_write(exported, defaults);
    return exported;
}

bool defaults_import(struct defaults *defaults, const json_t *exported, int vocabulary_size,
                     struct error *error) {
    *defaults = NEUTRAL;
    return lay_over(&(struct layers){defaults, vocabulary_size, false}, exported, error);
}

void defaults_free(struct defaults *defaults) {
    tokens_free(&defaults->end_tokens);
    bans_free(&defaults->bans);
    json_decref(defaults->stop_strings);
    defaults->stop_strings = NULL;
}
