#include "tokenizer/tokenizer_config.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"

enum {
    MAX_DEFAULTS = 5
};

#define END_OF_TEXT "<|endoftext|>"
/* clang-format off */
#define QWEN_TOKENS {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}, {"pad_token", END_OF_TEXT}
/* clang-format on */

static const struct {
    const char *pattern;
    const char *default_tokens[MAX_DEFAULTS][2];
} CLASSES[] = {
    [CLASS_PLAIN] = {""},
    [CLASS_GEMMA] = {"GemmaTokenizer*",
                     {{"bos_token", "<bos>"},
                      {"eos_token", "<eos>"},
                      {"unk_token", "<unk>"},
                      {"pad_token", "<pad>"},
                      {"mask_token", "<mask>"}}},
    [CLASS_GPT2] = {"GPT2Tokenizer*",
                    {{"bos_token", END_OF_TEXT}, {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}}},
    [CLASS_LLAMA] = {"LlamaTokenizer*",
                     {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
    [CLASS_QWEN2] = {"Qwen2Tokenizer*", {QWEN_TOKENS}},
    [CLASS_QWEN3_5] = {"Qwen3_5Tokenizer*", {QWEN_TOKENS}},
    [CLASS_TIKTOKEN] = {"TikTokenTokenizer"},
};

static const struct {
    const char *pattern;
    enum tokenizer_class class;
    bool overrules; /* the class that the checkpoint names */
} MODEL_TYPES[] = {
    {"gemma3*", CLASS_GEMMA},
    {"gpt2", CLASS_GPT2},
    {"opt", CLASS_GPT2},
    {"qwen2", CLASS_QWEN2, true},
    {"qwen3_5", CLASS_QWEN3_5, true},
    {"qwen3_5_moe*", CLASS_QWEN3_5, true},
    {"qwen4_exp", CLASS_QWEN3_5, true},
    {"qwen3_5_text", CLASS_QWEN3_5},
    {"qwen4*", CLASS_QWEN3_5},
    {"qwen3*", CLASS_QWEN2},
    {"mistral", CLASS_PLAIN, true},
    {"mistral3", CLASS_PLAIN, true},
    {"ministral3", CLASS_PLAIN, true},
    {"mixtral", CLASS_PLAIN, true},
    {"phi3", CLASS_PLAIN, true},
    {"minimax_m2", CLASS_PLAIN, true},
    {"granite*", CLASS_PLAIN, true},
    {"olmo3", CLASS_PLAIN, true},
};

static bool matches(const char *pattern, const char *text) {
    return text && fnmatch(pattern, text, 0) == 0;
}

static enum tokenizer_class choose_class(json_t *config, json_t *model_config) {
    const char *named = json_string_value(json_object_get(config, "tokenizer_class"));
    if (!named) {
        named = json_string_value(json_object_get(model_config, "tokenizer_class"));
    }
    const char *model_type = json_string_value(json_object_get(model_config, "model_type"));
    for (size_t i = 0; i < COUNT_OF(MODEL_TYPES); i++) {
        if (matches(MODEL_TYPES[i].pattern, model_type) && (!named || MODEL_TYPES[i].overrules)) {
            return MODEL_TYPES[i].class;
        }
    }
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++) {
        if (matches(CLASSES[i].pattern, named)) {
            return i;
        }
    }
    return CLASS_PLAIN;
}

json_t *tokenizer_config_token(json_t *given) {
    if (json_is_string(given)) {
        return json_pack("{sO}", "content", given);
    }
    return json_is_string(json_object_get(given, "content")) ? json_copy(given) : NULL;
}

/* A null takes a default away. */
static void name_tokens(json_t *named, json_t *settings) {
    const char *name = NULL;
    json_t *given = NULL;
    json_object_foreach (settings, name, given) {
        if (matches("*_token", name) &&
            json_object_set_new(named, name, tokenizer_config_token(given)) != 0) {
            json_object_del(named, name);
        }
    }
}

static json_t *gather_named_tokens(const struct tokenizer_config *tokenizer_config) {
    json_t *named = json_object();
    const char *const(*defaults)[2] = CLASSES[tokenizer_config->class].default_tokens;
    for (size_t i = 0; i < MAX_DEFAULTS && defaults[i][0]; i++) {
        json_object_set_new(named, defaults[i][0], json_pack("{ss}", "content", defaults[i][1]));
    }
    name_tokens(named, tokenizer_config->config);
    name_tokens(named, json_object_get(tokenizer_config->config, "extra_special_tokens"));
    return named;
}

/* The map has the last word only for checkpoints from before added_tokens_decoder. */
static bool merge_token_map(json_t *config, const struct checkpoint_source *source, struct error *error) {
    json_t *map = source->ops->read_json(source, "special_tokens_map.json", TOKENIZER_JSON_FLAGS, error);
    if (!map) {
        return false;
    }
    if (json_object_get(config, "added_tokens_decoder")) {
        json_object_update_missing(config, map);
    } else {
        json_object_update(config, map);
    }
    json_decref(map);
    return true;
}

bool tokenizer_config_read(struct tokenizer_config *tokenizer_config, const struct checkpoint_source *source,
                           struct error *error) {
    tokenizer_config->config =
        source->ops->read_json(source, "tokenizer_config.json", TOKENIZER_JSON_FLAGS, error);
    if (!tokenizer_config->config || !merge_token_map(tokenizer_config->config, source, error)) {
        return false;
    }
    json_t *model_config = source->ops->read_json(source, FILE_CONFIG, TOKENIZER_JSON_FLAGS, error);
    if (!model_config) {
        return false;
    }
    tokenizer_config->class = choose_class(tokenizer_config->config, model_config);
    tokenizer_config->named_tokens = gather_named_tokens(tokenizer_config);
    json_decref(model_config);
    return true;
}

void tokenizer_config_free(struct tokenizer_config *tokenizer_config) {
    json_decref(tokenizer_config->config);
    json_decref(tokenizer_config->named_tokens);
}
