#include "tokenizer/amend.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "hub/word_patterns.h"

#define SPACE_MARK "\xE2\x96\x81"

static json_t *component(const char *type) {
    return json_pack("{ss}", "type", type);
}

static bool has_byte_level(json_t *step) {
    json_t *members = json_object_get(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(members); i++) {
        if (has_byte_level(json_array_get(members, i))) {
            return true;
        }
    }
    const char *type = json_string_value(json_object_get(step, "type"));
    return type && strcmp(type, "ByteLevel") == 0;
}

/* Older files put the first space mark in with a normalizer, even before a space. */
static void rebuild_llama(json_t *settings, json_t *config) {
    bool prefix = !json_is_false(json_object_get(config, "add_prefix_space"));
    const char *scheme = json_is_true(json_object_get(config, "legacy")) ? "always" : "first";
    json_object_del(settings, "normalizer");
    json_object_set_new(settings, "pre_tokenizer",
                        json_pack("{ss, ss, ss, sb}", "type", "Metaspace", "replacement", SPACE_MARK,
                                  "prepend_scheme", prefix ? scheme : "never", "split", false));
    json_t *replace =
        json_pack("{ss, s{ss}, ss}", "type", "Replace", "pattern", "String", SPACE_MARK, "content", " ");
    json_t *strip =
        json_pack("{ss, ss, si, si}", "type", "Strip", "content", " ", "start", prefix, "stop", 0);
    json_object_set_new(settings, "decoder",
                        json_pack("{ss, s[oooo]}", "type", "Sequence", "decoders", replace,
                                  component("ByteFallback"), component("Fuse"), strip));
    json_object_set_new(json_object_get(settings, "model"), "byte_fallback", json_true());
}

static bool is_qwen(const struct tokenizer_config *tokenizer_config) {
    return tokenizer_config->class == CLASS_QWEN2 || tokenizer_config->class == CLASS_QWEN3_5;
}

/* How the byte-level classes split words. GPT-2's way is ByteLevel's own. */
static const char *const WORDS[CLASS_COUNT] = {
    [CLASS_QWEN2] = QWEN2_WORDS, [CLASS_QWEN3_5] = QWEN3_5_WORDS, [CLASS_TIKTOKEN] = KIMI_WORDS};

static void rebuild_byte_level(json_t *settings, const struct tokenizer_config *tokenizer_config) {
    const char *words = WORDS[tokenizer_config->class];
    bool prefix = json_is_true(json_object_get(tokenizer_config->config, "add_prefix_space"));
    json_t *steps =
        json_pack("{ss, sb, sb}", "type", "ByteLevel", "add_prefix_space", prefix, "use_regex", !words);
    if (words) {
        json_t *split = json_pack("{ss, s{ss}, ss, sb}", "type", "Split", "pattern", "Regex", words,
                                  "behavior", "Isolated", "invert", false);
        steps = json_pack("{ss, s[oo]}", "type", "Sequence", "pretokenizers", split, steps);
    }
    if (is_qwen(tokenizer_config)) {
        json_object_set_new(settings, "normalizer", component("NFC"));
    }
    json_object_set_new(settings, "pre_tokenizer", steps);
    json_object_set_new(settings, "decoder", component("ByteLevel"));
}

/* transformers rebuilds the other classes too. For their own families that changes nothing, and a model that
 * only borrows a class, as SmolLM2 does GPT-2's, was trained on what its file says. */
void amend_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config) {
    if (tokenizer_config->class == CLASS_LLAMA &&
        !has_byte_level(json_object_get(settings, "pre_tokenizer"))) {
        rebuild_llama(settings, tokenizer_config->config);
    }
    /* Qwen3.5's checkpoints name Qwen2's class, so those that were saved again may have Qwen2's words. */
    if (tokenizer_config->class == CLASS_QWEN3_5) {
        rebuild_byte_level(settings, tokenizer_config);
    }
}

bool amend_supply_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config,
                           struct error *error) {
    if (tokenizer_config->class != CLASS_GPT2 && !WORDS[tokenizer_config->class]) {
        return error_set(error, ERROR_SETUP,
                         "without tokenizer.json, tokenizer_class must be GPT2Tokenizer or Qwen2Tokenizer, "
                         "or Kimi's TikTokenTokenizer");
    }
    rebuild_byte_level(settings, tokenizer_config);
    return true;
}

static bool add_if_asked(json_t *postprocessor, const char *flag, const char *name,
                         const struct tokenizer_config *tokenizer_config, const struct vocabulary *vocabulary,
                         struct error *error) {
    json_t *spelling = json_object_get(json_object_get(tokenizer_config->named_tokens, name), "content");
    if (!json_is_true(json_object_get(tokenizer_config->config, flag)) || !spelling) {
        return true;
    }
    int32_t id = vocabulary_find(vocabulary, json_string_value(spelling), json_string_length(spelling));
    json_array_append_new(json_object_get(postprocessor, "single"),
                          json_pack("{s{ss}}", "SpecialToken", "id", name));
    json_object_set_new(json_object_get(postprocessor, "special_tokens"), name,
                        json_pack("{s[i]}", "ids", id));
    return id != NO_TOKEN || error_set(error, ERROR_SETUP, "the %s \"%.100s\" is not in the vocabulary", name,
                                       json_string_value(spelling));
}

bool amend_supply_postprocessor(json_t *settings, const struct tokenizer_config *tokenizer_config,
                                const struct vocabulary *vocabulary, struct error *error) {
    json_t *postprocessor =
        json_pack("{ss, s[], s{}}", "type", "TemplateProcessing", "single", "special_tokens");
    json_object_set_new(settings, "post_processor", postprocessor);
    if (!add_if_asked(postprocessor, "add_bos_token", "bos_token", tokenizer_config, vocabulary, error)) {
        return false;
    }
    json_array_append_new(json_object_get(postprocessor, "single"), json_pack("{s{}}", "Sequence"));
    return add_if_asked(postprocessor, "add_eos_token", "eos_token", tokenizer_config, vocabulary, error);
}

/* ---- Added tokens. ---- */

static const char *const SPECIAL_LISTS[] = {"extra_special_tokens", "additional_special_tokens"};
static const char *const FLAGS[] = {"lstrip", "rstrip", "single_word", "normalized"};

struct token_list {
    json_t *tokens; /* the list of added tokens */
    struct map by_spelling;
    const struct vocabulary *vocabulary;
    bool resets_flags; /* of the tokens that are named as special */
};

static struct piece spelling_of(json_t *token) {
    json_t *content = json_object_get(token, "content");
    return (struct piece){json_is_string(content) ? json_string_value(content) : "",
                          json_string_length(content)};
}

static json_t *find_listed(const struct token_list *token_list, json_t *token) {
    struct piece spelling = spelling_of(token);
    return map_get(&token_list->by_spelling, spelling.text, spelling.length);
}

static void index_token(struct token_list *token_list, json_t *token) {
    struct piece spelling = spelling_of(token);
    map_put(&token_list->by_spelling, spelling.text, spelling.length, token);
}

static void append_token(struct token_list *token_list, json_t *token) {
    json_array_append(token_list->tokens, token);
    index_token(token_list, token);
}

static double id_of(json_t *token) {
    return json_number_value(json_object_get(token, "id"));
}

static int compare_ids(const void *left, const void *right) {
    double left_id = id_of(*(json_t *const *)left);
    double right_id = id_of(*(json_t *const *)right);
    return (left_id > right_id) - (left_id < right_id);
}

/* New tokens are numbered as they come, so they must come in the order of their ids. */
static void join_numbered(struct token_list *token_list, json_t *tokens, bool overrule) {
    size_t count = json_array_size(tokens);
    json_t **sorted = memory_new(count, sizeof(json_t *));
    for (size_t i = 0; i < count; i++) {
        sorted[i] = json_array_get(tokens, i);
    }
    qsort(sorted, count, sizeof(json_t *), compare_ids);
    for (size_t i = 0; i < count; i++) {
        json_t *listed = find_listed(token_list, sorted[i]);
        if (!listed) {
            append_token(token_list, sorted[i]);
        } else if (overrule) {
            json_object_update(listed, sorted[i]);
        }
    }
    free(sorted);
}

static bool join_decoder(struct token_list *token_list, json_t *decoder, struct error *error) {
    json_t *tokens = json_array();
    const char *id = NULL;
    json_t *given = NULL;
    json_object_foreach (decoder, id, given) {
        json_t *token = tokenizer_config_token(given);
        json_object_set_new(token, "id", json_integer(strtoll(id, NULL, 10)));
        json_array_append_new(tokens, token);
    }
    bool valid = json_is_object(decoder) && json_array_size(tokens) == json_object_size(decoder);
    join_numbered(token_list, tokens, true);
    json_decref(tokens);
    return valid || error_set(error, ERROR_SETUP,
                              "added_tokens_decoder of tokenizer_config.json must give a token for each id");
}

/* A token that has no id yet is left out: the model cannot have been trained on it. */
static void join_special(struct token_list *token_list, json_t *given, bool overrule) {
    json_t *token = tokenizer_config_token(given);
    struct piece spelling = spelling_of(token);
    json_t *listed = find_listed(token_list, token);
    for (size_t i = 0; token_list->resets_flags && i < COUNT_OF(FLAGS); i++) {
        json_object_del(listed ? listed : token, FLAGS[i]);
    }
    if (listed && overrule) {
        json_object_set_new(listed, "special", json_true());
    } else if (token && !listed &&
               vocabulary_find(token_list->vocabulary, spelling.text, spelling.length) != NO_TOKEN) {
        json_object_set_new(token, "special", json_true());
        append_token(token_list, token);
    }
    json_decref(token);
}

static bool join_older_file(struct token_list *token_list, const struct checkpoint_source *source,
                            struct error *error) {
    json_t *ids = source->ops->read_json(source, "added_tokens.json", TOKENIZER_JSON_FLAGS, error);
    if (!ids) {
        return false;
    }
    json_t *tokens = json_array();
    const char *spelling = NULL;
    json_t *id = NULL;
    json_object_foreach (ids, spelling, id) {
        json_array_append_new(tokens, json_pack("{ss, sO}", "content", spelling, "id", id));
    }
    join_numbered(token_list, tokens, false);
    json_decref(tokens);
    json_decref(ids);
    return true;
}

static void join_named(struct token_list *token_list, const struct tokenizer_config *tokenizer_config,
                       bool lists_overrule) {
    const char *name = NULL;
    json_t *token = NULL;
    json_object_foreach (tokenizer_config->named_tokens, name, token) {
        join_special(token_list, token, true);
    }
    for (size_t i = 0; i < COUNT_OF(SPECIAL_LISTS); i++) {
        json_t *list = json_object_get(tokenizer_config->config, SPECIAL_LISTS[i]);
        for (size_t j = 0; j < json_array_size(list); j++) {
            join_special(token_list, json_array_get(list, j), lists_overrule);
        }
    }
}

static void default_to_normalized_unless_special(json_t *token) {
    if (!json_object_get(token, "normalized")) {
        json_object_set_new(token, "normalized",
                            json_boolean(!json_is_true(json_object_get(token, "special"))));
    }
}

bool amend_added_tokens(json_t *settings, const struct tokenizer_config *tokenizer_config,
                        const struct vocabulary *vocabulary, const struct checkpoint_source *source,
                        struct error *error) {
    if (!json_object_get(settings, "added_tokens")) {
        json_object_set_new(settings, "added_tokens", json_array());
    }
    struct token_list token_list = {json_object_get(settings, "added_tokens"), .vocabulary = vocabulary,
                                    .resets_flags = is_qwen(tokenizer_config)};
    if (!json_is_array(token_list.tokens)) {
        return error_set(error, ERROR_SETUP, "\"added_tokens\" must be a list");
    }
    size_t own_count = json_array_size(token_list.tokens);
    for (size_t i = 0; i < own_count; i++) {
        index_token(&token_list, json_array_get(token_list.tokens, i));
    }
    json_t *decoder = json_object_get(tokenizer_config->config, "added_tokens_decoder");
    bool joined =
        decoder ? join_decoder(&token_list, decoder, error) : join_older_file(&token_list, source, error);
    /* added_tokens.json has no flags, so there the lists alone say what is special. */
    join_named(&token_list, tokenizer_config, token_list.resets_flags || (!decoder && own_count == 0));
    for (size_t i = own_count; i < json_array_size(token_list.tokens); i++) {
        default_to_normalized_unless_special(json_array_get(token_list.tokens, i));
    }
    map_free(&token_list.by_spelling, NULL);
    return joined;
}
