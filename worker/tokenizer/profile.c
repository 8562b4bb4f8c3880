#include "tokenizer/profile.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "hub/model_files.h"

enum {
    MAX_DEFAULTS = 5
};

#define END_OF_TEXT "<|endoftext|>"

static const struct {
    const char *pattern;
    const char *default_tokens[MAX_DEFAULTS][2];
} CLASSES[] = {
    [PROFILE_PLAIN] = {""},
    [PROFILE_GEMMA] = {"GemmaTokenizer*",
                       {{"bos_token", "<bos>"},
                        {"eos_token", "<eos>"},
                        {"unk_token", "<unk>"},
                        {"pad_token", "<pad>"},
                        {"mask_token", "<mask>"}}},
    [PROFILE_GPT2] = {"GPT2Tokenizer*",
                      {{"bos_token", END_OF_TEXT}, {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}}},
    [PROFILE_LLAMA] = {"LlamaTokenizer*",
                       {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
    [PROFILE_QWEN2] = {"Qwen2Tokenizer*",
                       {{"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}, {"pad_token", END_OF_TEXT}}},
};

static const struct {
    const char *pattern;
    enum profile_class class;
    bool overrules; /* the class that the checkpoint names */
} MODEL_TYPES[] = {
    {"gemma3*", PROFILE_GEMMA},       {"gpt2", PROFILE_GPT2},        {"opt", PROFILE_GPT2},
    {"qwen2", PROFILE_QWEN2, true},   {"qwen3*", PROFILE_QWEN2},     {"mistral", PROFILE_PLAIN, true},
    {"mixtral", PROFILE_PLAIN, true}, {"phi3", PROFILE_PLAIN, true},
};

static bool matches(const char *pattern, const char *text) {
    return text && fnmatch(pattern, text, 0) == 0;
}

static enum profile_class choose_class(json_t *config, json_t *model_config) {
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
    return PROFILE_PLAIN;
}

json_t *profile_read_file(const char *directory, const char *name, struct error *error) {
    char *path = memory_format("%s/%s", directory, name);
    json_t *object =
        file_exists(path) ? file_read_json_with(path, JSON_DECODE_INT_AS_REAL, error) : json_object();
    free(path);
    return object;
}

json_t *profile_token(json_t *given) {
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
        if (matches("*_token", name) && json_object_set_new(named, name, profile_token(given)) != 0) {
            json_object_del(named, name);
        }
    }
}

static json_t *gather_named_tokens(const struct profile *profile) {
    json_t *named = json_object();
    const char *const(*defaults)[2] = CLASSES[profile->class].default_tokens;
    for (size_t i = 0; i < MAX_DEFAULTS && defaults[i][0]; i++) {
        json_object_set_new(named, defaults[i][0], json_pack("{ss}", "content", defaults[i][1]));
    }
    name_tokens(named, profile->config);
    name_tokens(named, json_object_get(profile->config, "extra_special_tokens"));
    return named;
}

/* The map has the last word only for checkpoints from before added_tokens_decoder. */
static bool merge_token_map(json_t *config, const char *directory, struct error *error) {
    json_t *map = profile_read_file(directory, "special_tokens_map.json", error);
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

bool profile_read(struct profile *profile, const char *directory, struct error *error) {
    profile->config = profile_read_file(directory, "tokenizer_config.json", error);
    if (!profile->config || !merge_token_map(profile->config, directory, error)) {
        return false;
    }
    json_t *model_config = profile_read_file(directory, FILE_CONFIG, error);
    if (!model_config) {
        return false;
    }
    profile->class = choose_class(profile->config, model_config);
    profile->named_tokens = gather_named_tokens(profile);
    json_decref(model_config);
    return true;
}

void profile_free(struct profile *profile) {
    json_decref(profile->config);
    json_decref(profile->named_tokens);
}
