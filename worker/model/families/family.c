#include "model/families/family.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"
#include "model/families/tables.h"
#include "model/setting.h"

static const struct family *const FAMILIES[] = {
    /* clang-format off */
    &FAMILY_LLAMA, &FAMILY_MISTRAL, &FAMILY_QWEN2, &FAMILY_QWEN3, &FAMILY_PHI3,

    &FAMILY_GEMMA3_TEXT, &FAMILY_GEMMA4_TEXT, &FAMILY_GEMMA4_UNIFIED_TEXT, &FAMILY_MUSE_GLIMMER_TEXT,
    &FAMILY_MINISTRAL3,
    &FAMILY_GRANITE, &FAMILY_GRANITE_HYBRID, &FAMILY_SMOLLM3, &FAMILY_OLMO3, &FAMILY_QWEN3_VL,
    &FAMILY_QWEN3_VL_MOE,

    &FAMILY_DEEPSEEK_V4, &FAMILY_QWEN4, &FAMILY_QWEN4_MOE, &FAMILY_QWEN4_EXP,

    &FAMILY_QWEN3_5_TEXT, &FAMILY_QWEN3_5_MOE_TEXT, &FAMILY_QWEN3_NEXT,
    &FAMILY_NEMOTRON_H, &FAMILY_LFM2, &FAMILY_LFM2_MOE,

    &FAMILY_OPT, &FAMILY_GPT2,

    &FAMILY_MIXTRAL, &FAMILY_QWEN3_MOE, &FAMILY_GPT_OSS, &FAMILY_GLM4_MOE, &FAMILY_MINIMAX_M2,
    &FAMILY_GRANITE_MOE,

    &FAMILY_DEEPSEEK_V2, &FAMILY_DEEPSEEK_V3, &FAMILY_KIMI_K2, &FAMILY_GLM4_MOE_LITE, &FAMILY_MISTRAL4,
    &FAMILY_DEEPSEEK_V32, &FAMILY_GLM_MOE_DSA,
    /* clang-format on */
};

static const struct family_setting COMMON_DEFAULTS[] = {
    {"vocab_size", "32000"},
    {"hidden_size", "4096"},
    {"intermediate_size", "11008"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "null"},
    {"head_dim", "null"},
    {"max_position_embeddings", "2048"},
    {"rms_norm_eps", "1e-6"},
    {"tie_word_embeddings", "false"},
    {"pad_token_id", "null"},
    {"rope_theta", "10000"},
    {"rope_parameters", "null"},
    {"rope_scaling", "null"},
    {"partial_rotary_factor", "null"},
    {"original_max_position_embeddings", "null"},
    {0},
};

/* Each holds unless the family lists its key. */
static const struct setting_rule COMMON_RULES[] = {
    {"quantization"},
    {"per_layer_config", {"{}"}},
    {"rope_interleaved", {"false"}},
    {"is_causal", {"true"}},
    {0},
};

/* Older checkpoints saved these buffers. transformers ignores them too, and computes them from the config. */
static const char *const UNUSED_BUFFERS[] = {
    "*rotary_emb.inv_freq", "*rotary_emb.cos_cached", "*rotary_emb.sin_cached",
    "*.attn.bias",          "*.attn.masked_bias",
};

const struct family *family_find(const char *model_type) {
    for (size_t i = 0; model_type && i < COUNT_OF(FAMILIES); i++) {
        if (strcmp(FAMILIES[i]->model_type, model_type) == 0) {
            return FAMILIES[i];
        }
    }
    return NULL;
}

static const char TYPE_ADVICE[] = "docs/models.md lists the types that run";

static bool refuse_type(const char *key, const json_t *type, struct error *error) {
    return type ? setting_refuse(key, type, TYPE_ADVICE, error)
                : error_set(error, ERROR_SETUP, "%s is missing; %s", key, TYPE_ADVICE);
}

static const struct family *find_wrapped(const struct wrapper *wrapper, const json_t *type) {
    for (size_t i = 0; i < COUNT_OF(wrapper->text_types); i++) {
        if (!type || setting_is_text(type, wrapper->text_types[i])) {
            return family_find(wrapper->text_types[i]);
        }
    }
    return NULL;
}

static bool check_common_rules(const struct family *family, const json_t *object, struct error *error) {
    for (const struct setting_rule *rule = COMMON_RULES; rule->key; rule++) {
        const struct family_setting *listed = family->defaults;
        while (listed->key && strcmp(listed->key, rule->key) != 0) {
            listed++;
        }
        if (!listed->key &&
            !setting_check_rules((const struct setting_rule[]){*rule, {0}}, object, NULL, error)) {
            return false;
        }
    }
    return true;
}

/* A null in `given` is a value: it turns off a sliding window that the family has by default. */
static void add_settings(json_t *settings, const struct family_setting *list, const json_t *given) {
    for (const struct family_setting *setting = list; setting && setting->key; setting++) {
        json_t *value = setting->is_constant ? NULL : json_object_get(given, setting->key);
        if (!value && setting->alias) {
            value = json_object_get(given, setting->alias);
        }
        json_object_set_new(settings, setting->key,
                            value ? json_incref(value) : setting_parse(setting->value));
    }
}

json_t *family_read(const struct family **family, const struct wrapper **wrapper, const json_t *root,
                    struct error *error) {
    *wrapper = wrapper_find(json_string_value(setting_get(root, "model_type")));
    const json_t *given = *wrapper ? setting_get(root, "text_config") : root;
    if (*wrapper && !json_is_object(given)) {
        error_set(error, ERROR_SETUP, "text_config must be an object");
        return NULL;
    }
    const json_t *type = setting_get(given, "model_type");
    const struct family *found =
        *wrapper ? find_wrapped(*wrapper, type) : family_find(json_string_value(type));
    if (!found) {
        refuse_type(*wrapper ? "text_config's model_type" : "model_type", type, error);
        return NULL;
    }
    if (!check_common_rules(found, root, error) || !check_common_rules(found, given, error) ||
        !setting_check_rules(found->rules, given, NULL, error)) {
        return NULL;
    }
    json_t *settings = json_object();
    add_settings(settings, COMMON_DEFAULTS, given);
    add_settings(settings, found->defaults, given);
    /* The head belongs to the whole checkpoint, not to its language model. */
    json_t *tied = setting_get(root, "tie_word_embeddings");
    if (tied) {
        json_object_set(settings, "tie_word_embeddings", tied);
    }
    if (found->derive && !found->derive(settings, error)) {
        json_decref(settings);
        return NULL;
    }
    *family = found;
    return settings;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name) {
    for (size_t i = 0; i < count && patterns[i]; i++) {
        if (fnmatch(patterns[i], name, 0) == 0) {
            return true;
        }
    }
    return false;
}

bool family_ignores(const struct family *family, const char *tensor) {
    return matches_any(UNUSED_BUFFERS, COUNT_OF(UNUSED_BUFFERS), tensor) ||
           matches_any(family->skipped, COUNT_OF(family->skipped), tensor);
}
