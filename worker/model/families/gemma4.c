/* Gemma 4. Its unified model has the same language model, without per-layer embeddings or experts. */
#include <stdio.h>

#include "base/memory.h"
#include "model/families/tables.h"
#include "model/layers/layers.h"

#define ROPES                                                                                                \
    "{\"sliding_attention\": {\"rope_theta\": 1e4},"                                                         \
    " \"full_attention\": {\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25, "               \
    "\"rope_theta\": 1e6}}"

enum {
    FULL_ATTENTION_PERIOD = 6
};

static const struct family_names NAMES = {
    .prefixes = {"model.", "model.language_model.", ""},
    SANDWICH_NAMES,
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .layer_scalar = "layer_scalar",
};

static const struct setting_rule RULES[] = {
    {"hidden_activation", {"gelu_pytorch_tanh", "gelu_new"}},
    {"attn_logit_softcapping"},
    {"use_bidirectional_attention", {"vision"}},
    {"rope_scaling"},
    {"partial_rotary_factor"},
    {0},
};

/* clang-format off */
#define SHARED_DEFAULTS \
    {"vocab_size", "262144"}, \
    {"hidden_size", "2304"}, \
    {"intermediate_size", "9216"}, \
    {"num_hidden_layers", "30"}, \
    {"num_attention_heads", "8"}, \
    {"num_key_value_heads", "4"}, \
    {"head_dim", "256"}, \
    {"global_head_dim", "512"}, \
    {"num_global_key_value_heads", "null"}, \
    {"per_layer_config", "null"}, \
    {"tie_word_embeddings", "true"}, \
    {"pad_token_id", "0"}, \
    {"attention_bias", "false"}, \
    {"layer_types", "null"}, \
    {"final_logit_softcapping", "null"}, \
    {"attention_k_eq_v", "false"}, \
    {"num_kv_shared_layers", "0"}, \
    {"use_double_wide_mlp", "false"}, \
    {"attention_multiplier", "1", .is_constant = true}, \
    {"norms_values", "true", .is_constant = true}
/* clang-format on */

static const struct family_setting DEFAULTS[] = {
    SHARED_DEFAULTS,
    {"max_position_embeddings", "131072"},
    {"sliding_window", "512"},
    {"vocab_size_per_layer_input", "262144"},
    {"hidden_size_per_layer_input", "256"},
    {"enable_moe_block", "false"},
    {"num_experts", "null"},
    {"num_experts_per_tok", "null", "top_k_experts"},
    {"moe_intermediate_size", "null"},
    {"norm_topk_prob", "true", .is_constant = true},
    {0},
};

static const struct family_setting UNIFIED_DEFAULTS[] = {
    SHARED_DEFAULTS,
    {"max_position_embeddings", "262144"},
    {"sliding_window", "1024"},
    {0},
};

/* The last layer has full attention, whatever the list says. */
static json_t *layer_types_of(const json_t *settings, int layer_count) {
    const json_t *given = setting_get(settings, "layer_types");
    json_t *types = given ? json_deep_copy(given) : json_array();
    for (int i = 1; !given && i <= layer_count; i++) {
        json_array_append_new(
            types, json_string(i % FULL_ATTENTION_PERIOD == 0 ? "full_attention" : "sliding_attention"));
    }
    json_array_set_new(types, layer_count - 1, json_string("full_attention"));
    return types;
}

/* The sizes that full attention may have of its own, and their keys there. */
static const char *const HEAD_KEYS[][2] = {
    {"head_dim", "global_head_dim"},
    {"num_key_value_heads", "num_global_key_value_heads"},
};

/* A layer's number may have leading zeros. NULL if it has no settings of its own. */
static const json_t *overrides_of(const json_t *all, int layer) {
    const json_t *found = NULL;
    for (int digits = 1; !found && digits <= 3; digits++) {
        char key[16];
        snprintf(key, sizeof key, "%0*d", digits, layer);
        found = json_object_get(all, key);
    }
    return found;
}

/* transformers saves the sizes of full attention once for each such layer. */
static bool read_per_layer_config(json_t *settings, const json_t *all, int layer_count, struct error *error) {
    const json_t *types = setting_get(settings, "layer_types");
    bool valid = json_is_object(all);
    size_t layers_found = 0;
    for (int layer = layer_count - 1; valid && layer >= 0; layer--) {
        const json_t *own = overrides_of(all, layer);
        bool is_full = setting_is_text(json_array_get(types, layer), "full_attention");
        size_t keys_found = 0;
        for (size_t i = 0; i < COUNT_OF(HEAD_KEYS); i++) {
            json_t *size = json_object_get(own, HEAD_KEYS[i][0]);
            keys_found += size != NULL;
            size = size ? size : json_object_get(settings, HEAD_KEYS[i][0]);
            if (layer == layer_count - 1) {
                json_object_set(settings, HEAD_KEYS[i][1], size);
            }
            valid = valid && json_equal(size, json_object_get(settings, HEAD_KEYS[i][is_full]));
        }
        valid = valid && keys_found == json_object_size(own);
        layers_found += json_is_object(own);
    }
    return (valid && layers_found == json_object_size(all)) ||
           setting_refuse(
               "per_layer_config", all,
               "it may only give all layers of full attention one head_dim and num_key_value_heads", error);
}

static bool derive(json_t *settings, struct error *error) {
    int layer_count = 0;
    if (!setting_read_size(&layer_count, settings, "num_hidden_layers", MAX_LAYERS, error)) {
        return false;
    }
    json_object_set_new(settings, "layer_types", layer_types_of(settings, layer_count));
    if (!setting_get(settings, "rope_parameters")) {
        json_object_set_new(settings, "rope_parameters", setting_parse(ROPES));
    }
    if (!json_is_true(setting_get(settings, "attention_k_eq_v"))) {
        json_object_del(settings, "num_global_key_value_heads");
    }
    const json_t *all = setting_get(settings, "per_layer_config");
    return !all || read_per_layer_config(settings, all, layer_count, error);
}

/* Published checkpoints have keys' and values' weights even in the layers that share another's. */
#define TRAITS                                                                                               \
    .rules = RULES, .names = &NAMES, .derive = derive,                                                       \
    .skipped = {"*.self_attn.[kv]_proj.*", "*.self_attn.k_norm.*"}, .activation = EPILOGUE_GELU_GATE,        \
    .scales_embeddings = true, .has_local_rope = true

const struct family FAMILY_GEMMA4_TEXT = {
    .model_type = "gemma4_text",
    .generator = "Gemma4ForCausalLM",
    .defaults = DEFAULTS,
    .experts = &GEMMA4_EXPERTS,
    .extra = &PER_LAYER_INPUTS,
    TRAITS,
};

const struct family FAMILY_GEMMA4_UNIFIED_TEXT = {
    .model_type = "gemma4_unified_text",
    .generator = "Gemma4UnifiedForCausalLM",
    .defaults = UNIFIED_DEFAULTS,
    TRAITS,
};
