#include "service/defaults.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hub/checkpoint_source.h"
#include "protocol/json_tree.h"
#include "request/request.h"

static const char *const KEYS[] = {
    "temperature",        "top_p",          "top_k",     "min_p",
    "repetition_penalty", "max_new_tokens", "do_sample", "eos_token_id",
};

static const struct defaults NEUTRAL = {.sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1}};

/* The other keys of transformers' generation_config.json that can change an answer are APPLIED or REFUSED.
 * The rest are harmless: they say how to compute, what else to return, or how to search with beams. */

static bool is_count(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= INT32_MAX;
}

/* An id that the model lacks is never sampled, so it may stay. */
static bool read_ids(struct tokens *out, const json_t *ids) {
    bool valid = json_is_array(ids);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        valid &= is_count(json_array_get(ids, i));
        tokens_push(out, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
    return valid;
}

/* As in transformers, a negative one is off. TRL's examples have a min_length of -1. */
static bool read_count(int32_t *out, const json_t *value) {
    *out = (int32_t)MIN(MAX(json_integer_value(value), 0), INT32_MAX);
    return json_is_integer(value);
}

static bool read_min_new_tokens(struct defaults *defaults, json_t *value) {
    return read_count(&defaults->min_tokens, value);
}

static bool read_min_length(struct defaults *defaults, json_t *value) {
    return read_count(&defaults->min_length, value);
}

static bool read_ngram_size(struct defaults *defaults, json_t *value) {
    return read_count(&defaults->bans.ngram_size, value);
}

static bool read_suppressed_at_start(struct defaults *defaults, json_t *value) {
    return read_ids(&defaults->bans.at_start, value);
}

static bool read_suppressed(struct defaults *defaults, json_t *value) {
    struct tokens tokens = {0};
    bool valid = read_ids(&tokens, value);
    for (size_t i = 0; i < tokens.count; i++) {
        bans_add_run(&defaults->bans, &tokens.ids[i], 1, true);
    }
    tokens_free(&tokens);
    return valid;
}

/* As in transformers, an end token alone is no bad word. */
static bool read_bad_words(struct defaults *defaults, json_t *value) {
    const struct stopping ends = {.end_tokens = defaults->end_tokens};
    bool valid = json_is_array(value);
    for (size_t i = 0; valid && i < json_array_size(value); i++) {
        struct tokens run = {0};
        valid = read_ids(&run, json_array_get(value, i)) && run.count > 0;
        if (valid && !(run.count == 1 && stopping_is_end(&ends, run.ids[0]))) {
            bans_add_run(&defaults->bans, run.ids, run.count, true);
        }
        tokens_free(&run);
    }
    return valid;
}

static bool read_stop_strings(struct defaults *defaults, json_t *value) {
    json_t *strings = json_is_array(value) ? json_incref(value) : json_pack("[O]", value);
    defaults->stop_strings = strings;
    bool valid = json_array_size(strings) <= JOB_FIELDS[FIELD_STOP].maximum;
    for (size_t i = 0; i < json_array_size(strings); i++) {
        size_t length = json_string_length(json_array_get(strings, i));
        valid &= length > 0 && length <= MAX_STOP_BYTES;
    }
    return valid;
}

static const struct {
    const char *name;
    bool (*read)(struct defaults *defaults, json_t *value);
    const char *wanted;
} APPLIED[] = {
    {"min_new_tokens", read_min_new_tokens, "a whole number"},
    {"min_length", read_min_length, "a whole number"},
    {"no_repeat_ngram_size", read_ngram_size, "a whole number"},
    {"suppress_tokens", read_suppressed, "an array of token ids"},
    {"begin_suppress_tokens", read_suppressed_at_start, "an array of token ids"},
    {"bad_words_ids", read_bad_words, "an array of arrays of token ids, none of them empty"},
    {"stop_strings", read_stop_strings, "what a job's stop may be"},
};

/* The do_sample under which transformers does not look at a key. */
enum unused {
    NEVER_UNUSED,
    UNUSED_IF_GREEDY,
    UNUSED_IF_SAMPLING,
};

/* Besides null, false, and an empty array or object, each may be this number, which asks for nothing. */
static const struct {
    const char *name;
    double neutral; /* negative for none */
    enum unused unused;
} REFUSED[] = {
    {"num_beams", 1},
    {"penalty_alpha", 0, UNUSED_IF_SAMPLING},
    {"dola_layers", -1},
    {"constraints", -1},
    {"force_words_ids", -1},
    {"guidance_scale", 1},
    {"typical_p", 1, UNUSED_IF_GREEDY},
    {"epsilon_cutoff", 0, UNUSED_IF_GREEDY},
    {"eta_cutoff", 0, UNUSED_IF_GREEDY},
    {"top_h", -1, UNUSED_IF_GREEDY},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size", 0},
    {"exponential_decay_length_penalty", -1},
    {"sequence_bias", -1},
    {"forced_bos_token_id", -1},
    {"forced_eos_token_id", -1},
    {"forced_decoder_ids", -1},
    {"token_healing", -1},
    {"watermarking_config", -1},
};

static bool asks_for_nothing(const json_t *value, double neutral) {
    return !value || json_is_false(value) || (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_number(value) && json_number_value(value) == neutral);
}

static bool is_unused(enum unused unused, const json_t *do_sample) {
    return (unused == UNUSED_IF_GREEDY && json_is_false(do_sample)) ||
           (unused == UNUSED_IF_SAMPLING && json_is_true(do_sample));
}

/* Applies those that a job has no field of that name for, and refuses those that cannot be applied. */
static bool generation_keys_read(struct defaults *defaults, const json_t *source, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        const char *name = REFUSED[i].name;
        if (!asks_for_nothing(json_tree_member(source, name), REFUSED[i].neutral) &&
            !is_unused(REFUSED[i].unused, json_tree_member(source, "do_sample"))) {
            return error_set(error, ERROR_SETUP,
                             "%s is not supported; to serve without it, give --override-generation-config "
                             "'{\"%s\": null}'",
                             name, name);
        }
    }
    for (size_t i = 0; i < COUNT_OF(APPLIED); i++) {
        json_t *value = json_tree_member(source, APPLIED[i].name);
        if (value && !APPLIED[i].read(defaults, value)) {
            return error_set(error, ERROR_SETUP, "%s must be %s", APPLIED[i].name, APPLIED[i].wanted);
        }
    }
    return true;
}

static void set_if_any(json_t *out, const char *name, json_t *value) {
    if (!asks_for_nothing(value, 0)) {
        json_object_set(out, name, value);
    }
    json_decref(value);
}

/* Adds to `out` those that are set. */
static void generation_keys_write(json_t *out, const struct defaults *defaults) {
    const struct bans *bans = &defaults->bans;
    json_t *alone = json_array();
    json_t *runs = json_array();
    for (size_t i = 0; i < bans->run_count; i++) {
        const struct tokens *run = &bans->runs[i].tokens;
        if (run->count == 1) {
            json_array_append_new(alone, json_integer(run->ids[0]));
        } else {
            json_array_append_new(runs, defaults_list_tokens(run));
        }
    }
    set_if_any(out, "min_new_tokens", json_integer(defaults->min_tokens));
    set_if_any(out, "min_length", json_integer(defaults->min_length));
    set_if_any(out, "no_repeat_ngram_size", json_integer(bans->ngram_size));
    set_if_any(out, "suppress_tokens", alone);
    set_if_any(out, "begin_suppress_tokens", defaults_list_tokens(&bans->at_start));
    set_if_any(out, "bad_words_ids", runs);
    set_if_any(out, "stop_strings", json_incref(defaults->stop_strings));
}

/* Whether it is one of them. */
static bool generation_keys_has(const char *name) {
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(APPLIED); i++) {
        found |= strcmp(name, APPLIED[i].name) == 0;
    }
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        found |= strcmp(name, REFUSED[i].name) == 0;
    }
    return found;
}

/* Appends ", NAME" for each that is applied. */
static void generation_keys_list_applied(struct buffer *out) {
    for (size_t i = 0; i < COUNT_OF(APPLIED); i++) {
        buffer_format(out, ", %s", APPLIED[i].name);
    }
}

/* The defaults while their sources are laid over one another. */
struct layers {
    struct defaults *defaults;
    int vocabulary_size;
    bool greedy;
    bool is_pooling; /* the model samples no tokens */
};

static bool read_end_tokens(struct layers *layers, const json_t *source, struct error *error) {
    const json_t *ids = json_tree_member(source, "eos_token_id");
    if (!ids) {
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
    const json_t *do_sample = json_tree_member(source, "do_sample");
    if (json_is_boolean(do_sample)) {
        layers->greedy = json_is_false(do_sample);
    } else if (do_sample) {
        return error_set(error, ERROR_SETUP, "do_sample must be true or false");
    } else if (json_tree_member(source, "temperature")) {
        layers->greedy = false;
    }
    return read_numbers(layers->defaults, source, error) && read_end_tokens(layers, source, error) &&
           (layers->is_pooling || generation_keys_read(layers->defaults, source, error));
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
    if (valid && !json_tree_member(generation, "eos_token_id") &&
        !json_object_get(override, "eos_token_id")) {
        const json_t *text = json_tree_member(config, "text_config");
        valid = read_end_tokens(layers, text && !json_tree_member(config, "eos_token_id") ? text : config,
                                error) ||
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
    struct layers layers = {defaults, info->config.vocabulary_size, .is_pooling = info->pooled_size > 0};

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
