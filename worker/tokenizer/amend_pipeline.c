#include <string.h>

#include "base/memory.h"
#include "tokenizer/amend.h"

#define SPACE_MARK "\xE2\x96\x81"

static const char QWEN2_WORDS[] =
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
    "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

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

/* transformers rebuilds the other classes too. For their own families that changes nothing, and a model that
 * only borrows a class, as SmolLM2 does GPT-2's, was trained on what its file says. */
void amend_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config) {
    if (tokenizer_config->class == CLASS_LLAMA &&
        !has_byte_level(json_object_get(settings, "pre_tokenizer"))) {
        rebuild_llama(settings, tokenizer_config->config);
    }
}

bool amend_supply_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config,
                           struct error *error) {
    if (tokenizer_config->class != CLASS_GPT2 && tokenizer_config->class != CLASS_QWEN2) {
        return error_set(error, ERROR_SETUP,
                         "without tokenizer.json, tokenizer_class must be GPT2Tokenizer or Qwen2Tokenizer");
    }
    bool prefix = json_is_true(json_object_get(tokenizer_config->config, "add_prefix_space"));
    json_t *steps = json_pack("{ss, sb, sb}", "type", "ByteLevel", "add_prefix_space", prefix, "use_regex",
                              tokenizer_config->class == CLASS_GPT2);
    if (tokenizer_config->class == CLASS_QWEN2) {
        json_t *split = json_pack("{ss, s{ss}, ss, sb}", "type", "Split", "pattern", "Regex", QWEN2_WORDS,
                                  "behavior", "Isolated", "invert", false);
        steps = json_pack("{ss, s[oo]}", "type", "Sequence", "pretokenizers", split, steps);
        json_object_set_new(settings, "normalizer", component("NFC"));
    }
    json_object_set_new(settings, "pre_tokenizer", steps);
    json_object_set_new(settings, "decoder", component("ByteLevel"));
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
