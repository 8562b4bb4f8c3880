#include "model/families/family.h"

#include <fnmatch.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "model/families/tables.h"
#include "model/setting.h"

static const struct family *const FAMILIES[] = {
    &FAMILY_LLAMA,     &FAMILY_MISTRAL,     &FAMILY_QWEN2,       &FAMILY_QWEN3, &FAMILY_GEMMA3_TEXT,
    &FAMILY_GEMMA3,    &FAMILY_PHI3,        &FAMILY_OPT,         &FAMILY_GPT2,  &FAMILY_MIXTRAL,
    &FAMILY_QWEN3_MOE, &FAMILY_DEEPSEEK_V2, &FAMILY_DEEPSEEK_V3,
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

static const char *const VISION_TENSORS[] = {"*vision_tower.*", "*multi_modal_projector.*"};

const struct family *family_find(const char *model_type) {
    for (size_t i = 0; model_type && i < COUNT_OF(FAMILIES); i++) {
        if (strcmp(FAMILIES[i]->model_type, model_type) == 0) {
            return FAMILIES[i];
        }
    }
    return NULL;
}

static bool refuse_type(const json_t *type, struct error *error) {
    struct buffer advice = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        buffer_format(&advice, "%s%s", i == 0 ? "use a model of one of these types: " : ", ",
                      FAMILIES[i]->model_type);
    }
    if (type) {
        setting_refuse("model_type", type, advice.data, error);
    } else {
        error_set(error, ERROR_SETUP, "model_type is missing; %s", advice.data);
    }
    buffer_free(&advice);
    return false;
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

json_t *family_read(const struct family **family, const json_t *root, struct error *error) {
    const json_t *type = setting_get(root, "model_type");
    const struct family *found = family_find(json_string_value(type));
    if (!found) {
        refuse_type(type, error);
        return NULL;
    }
    const json_t *given = found->has_text_config ? setting_get(root, "text_config") : root;
    if (!json_is_object(given)) {
        error_set(error, ERROR_SETUP, "text_config must be an object");
        return NULL;
    }
    if (!setting_check_rules(COMMON_RULES, root, NULL, error) ||
        !setting_check_rules(COMMON_RULES, given, NULL, error) ||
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
    *family = found;
    return settings;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], name, 0) == 0) {
            return true;
        }
    }
    return false;
}

bool family_ignores(const struct family *family, const char *tensor) {
    return matches_any(UNUSED_BUFFERS, COUNT_OF(UNUSED_BUFFERS), tensor) ||
           (family->has_text_config && matches_any(VISION_TENSORS, COUNT_OF(VISION_TENSORS), tensor));
}
