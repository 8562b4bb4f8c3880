#include "service/generation_keys.h"

#include <string.h>

#include "base/memory.h"
#include "protocol/json_tree.h"
#include "request/request.h"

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

bool generation_keys_read(struct defaults *defaults, const json_t *source, struct error *error) {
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

void generation_keys_write(json_t *out, const struct defaults *defaults) {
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

bool generation_keys_has(const char *name) {
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(APPLIED); i++) {
        found |= strcmp(name, APPLIED[i].name) == 0;
    }
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        found |= strcmp(name, REFUSED[i].name) == 0;
    }
    return found;
}

void generation_keys_list_applied(struct buffer *out) {
    for (size_t i = 0; i < COUNT_OF(APPLIED); i++) {
        buffer_format(out, ", %s", APPLIED[i].name);
    }
}
