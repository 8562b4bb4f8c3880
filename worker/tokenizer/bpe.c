#include "tokenizer/bpe.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "tokenizer/component.h"

static const char *const UNSUPPORTED_SETTINGS[] = {"dropout", "continuing_subword_prefix",
                                                   "end_of_word_suffix"};

/* A word is merged a run at a time, cut wherever no merge could join two neighbours. That keeps the heap
 * small, and lets a limit stop the work early, even where the whole prompt is one word. */
struct word_state {
    const struct bpe *bpe;
    struct merge_scratch *scratch;
    struct tokens *out;
    size_t max_count;
    size_t run_start;  /* in `out`: the tokens from here on are not merged yet */
    uint8_t last_byte; /* of the last token's spelling */
    bool unknown_is_pending;
};

static int32_t find_ordinary(const struct vocabulary *vocabulary, const char *spelling, size_t length) {
    int32_t id = vocabulary_find(vocabulary, spelling, length);
    if (id == NO_TOKEN || vocabulary->entries[id].is_control || vocabulary->entries[id].outside_model) {
        return NO_TOKEN;
    }
    return id;
}

static bool check_supported(json_t *model, struct error *error) {
    const char *type = "BPE"; /* the oldest files name none */
    if (!component_unpack(model, error, "{s?s}", "type", &type)) {
        return false;
    }
    if (strcmp(type, "BPE") != 0) {
        return error_set(error, ERROR_SETUP, "the type \"%s\" is not supported, only BPE", type);
    }
    for (size_t i = 0; i < COUNT_OF(UNSUPPORTED_SETTINGS); i++) {
        json_t *value = json_object_get(model, UNSUPPORTED_SETTINGS[i]);
        if (json_number_value(value) != 0 || json_string_length(value) > 0) {
            return error_set(error, ERROR_SETUP, "\"%s\" is not supported", UNSUPPORTED_SETTINGS[i]);
        }
    }
    return json_object_get(model, "merges") || error_set(error, ERROR_SETUP, "\"merges\" is missing");
}

static bool read_unknown_token(struct bpe *bpe, json_t *model, struct error *error) {
    const char *spelling = json_string_value(json_object_get(model, "unk_token"));
    bpe->unknown_id = spelling ? vocabulary_find(bpe->vocabulary, spelling, strlen(spelling)) : NO_TOKEN;
    return !spelling || vocabulary_has(bpe->vocabulary, bpe->unknown_id) ||
           error_set(error, ERROR_SETUP, "the unk_token \"%s\" is not in the vocabulary", spelling);
}

static void find_single_tokens(struct bpe *bpe, bool byte_fallback) {
    char spelling[sizeof "<0x00>"];
    for (int character = 0; character < BPE_QUICK_CHARACTERS; character++) {
        size_t length = utf8proc_encode_char(character, (uint8_t *)spelling);
        bpe->character_ids[character] = find_ordinary(bpe->vocabulary, spelling, length);
    }
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        size_t length = snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? find_ordinary(bpe->vocabulary, spelling, length) : NO_TOKEN;
    }
}

bool bpe_read(struct bpe *bpe, const struct vocabulary *vocabulary,
              const struct tokenizer_json *tokenizer_json, struct error *error) {
    json_t *model = json_object_get(tokenizer_json->settings, "model");
    bpe->vocabulary = vocabulary;
    bpe->fuse_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    bpe->ignore_merges = json_is_true(json_object_get(model, "ignore_merges"));
    find_single_tokens(bpe, json_is_true(json_object_get(model, "byte_fallback")));
    bool ok = check_supported(model, error) &&
              (vocabulary->size > 0 || error_set(error, ERROR_SETUP, "\"vocab\" is missing or empty")) &&
              read_unknown_token(bpe, model, error) &&
              merges_read(&bpe->merges, vocabulary, tokenizer_json, error);
    return ok || error_prefix(error, "model");
}

void bpe_free(struct bpe *bpe) {
    merges_free(&bpe->merges);
}

static void finish_run(struct word_state *state) {
    merges_apply(&state->bpe->merges, state->scratch, state->out, state->run_start);
    state->run_start = state->out->count;
}

static void add_token(struct word_state *state, int32_t id) {
    struct piece spelling = vocabulary_spelling(state->bpe->vocabulary, id);
    if (!state->bpe->merges.may_join[state->last_byte][(uint8_t)spelling.text[0]]) {
        finish_run(state);
    }
    state->last_byte = spelling.text[spelling.length - 1];
    tokens_push(state->out, id);
}

static void add_pending_unknown(struct word_state *state) {
    if (state->unknown_is_pending) {
        add_token(state, state->bpe->unknown_id);
        state->unknown_is_pending = false;
    }
}

static bool add_as_bytes(struct word_state *state, struct piece character) {
    for (size_t i = 0; i < character.length; i++) {
        if (state->bpe->byte_ids[(uint8_t)character.text[i]] == NO_TOKEN) {
            return false;
        }
    }
    for (size_t i = 0; i < character.length; i++) {
        add_token(state, state->bpe->byte_ids[(uint8_t)character.text[i]]);
    }
    return true;
}

static void add_character(struct word_state *state, int32_t character, struct piece spelling) {
    const struct bpe *bpe = state->bpe;
    int32_t id = character < BPE_QUICK_CHARACTERS
                     ? bpe->character_ids[character]
                     : find_ordinary(bpe->vocabulary, spelling.text, spelling.length);
    if (id != NO_TOKEN) {
        add_pending_unknown(state);
        add_token(state, id);
    } else if (!add_as_bytes(state, spelling)) {
        if (!bpe->fuse_unknown) {
            add_pending_unknown(state);
        }
        state->unknown_is_pending = bpe->unknown_id != NO_TOKEN;
    }
}

/* However well the run merges, each of its tokens is spelt with at most `longest` bytes. */
static bool may_fit(const struct word_state *state) {
    size_t run_length = state->out->count - state->run_start;
    return state->out->count <= state->max_count ||
           state->run_start + run_length / state->bpe->vocabulary->longest <= state->max_count;
}

bool bpe_encode(const struct bpe *bpe, struct merge_scratch *scratch, struct tokens *out, struct piece word,
                size_t max_count) {
    int32_t whole = bpe->ignore_merges ? find_ordinary(bpe->vocabulary, word.text, word.length) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        tokens_push(out, whole);
        return out->count <= max_count;
    }
    struct word_state state = {bpe, scratch, out, max_count, .run_start = out->count};
    for (size_t at = 0; at < word.length;) {
        size_t start = at;
        int32_t character = piece_next(word, &at);
        add_character(&state, character, piece_slice(word, start, at));
        if (!may_fit(&state)) {
            return false;
        }
    }
    add_pending_unknown(&state);
    finish_run(&state);
    return out->count <= max_count;
}
