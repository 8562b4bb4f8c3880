/* LFM2 and LFM2-MoE: gated short convolutions, with attention in a few layers. */
#include <math.h>

#include "base/memory.h"
#include "model/families/tables.h"
#include "model/layers/layers.h"

static const struct family_names NAMES = {
    .prefixes = {"model.", ""},
    .embeddings = "embed_tokens",
    .final_norm = "embedding_norm",
    .layers = "layers",
    .attention_norm = "operator_norm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .query_norm = "self_attn.q_layernorm",
    .key_norm = "self_attn.k_layernorm",
    .output = "self_attn.out_proj",
    .mlp_norm = "ffn_norm",
    .up = {"feed_forward.w1", "feed_forward.w3"},
    .down = "feed_forward.w2",
};

static const struct layer_type LAYER_TYPES[] = {
    {"full_attention", MIXER_GQA},
    {"conv", MIXER_SHORT_CONVOLUTION},
    {0},
};

static const struct setting_rule RULES[] = {
    {"block_use_swiglu", {"true"}},
    {"use_pos_enc", {"true"}},
    {0},
};

/* clang-format off */
#define SHARED_DEFAULTS \
    {"vocab_size", "65536"}, \
    {"num_key_value_heads", "8"}, \
    {"max_position_embeddings", "128000"}, \
    {"rms_norm_eps", "1e-5", "norm_eps", .is_constant = true}, \
    {"rope_theta", "1000000"}, \
    {"pad_token_id", "0"}, \
    {"tie_word_embeddings", "true"}, \
    {"tie_embedding", "null"}, \
    {"layer_types", "null"}, \
    {"conv_bias", "false"}, \
    {"conv_L_cache", "3"}
/* clang-format on */

/* An older name of a setting counts before the usual one. */
static void prefer(json_t *settings, const char *older, const char *usual) {
    json_t *value = setting_get(settings, older);
    if (value) {
        json_object_set(settings, usual, value);
    }
}

static bool derive_tying(json_t *settings, struct error *error) {
    (void)error;
    prefer(settings, "tie_embedding", "tie_word_embeddings");
    return true;
}

/* The MLP may be two thirds of the size that is given, times a factor, and rounded up. */
static bool derive_dense(json_t *settings, struct error *error) {
    prefer(settings, "block_ff_dim", "intermediate_size");
    bool adjusts = false;
    int size = 0;
    int multiple = 1;
    double factor = 1;
    bool has_factor = setting_get(settings, "block_ffn_dim_multiplier");
    if (!setting_read_flag(&adjusts, settings, "block_auto_adjust_ff_dim", error) ||
        !setting_read_size(&size, settings, "intermediate_size", MAX_WIDTH, error) ||
        !setting_read_number(&factor, settings, "block_ffn_dim_multiplier", error) ||
        (has_factor && !setting_read_size(&multiple, settings, "block_multiple_of", MAX_WIDTH, error))) {
        return false;
    }
    if (adjusts) {
        int scaled = (int)fmin(factor * floor(2.0 * size / 3), MAX_WIDTH + 1);
        json_object_set_new(settings, "intermediate_size", json_integer(roundup(scaled, multiple)));
    }
    return derive_tying(settings, error);
}

static const struct family_setting DENSE_DEFAULTS[] = {
    SHARED_DEFAULTS,
    {"hidden_size", "2560"},
    {"intermediate_size", "12288"},
    {"block_ff_dim", "null"},
    {"block_auto_adjust_ff_dim", "true"},
    {"block_ffn_dim_multiplier", "1"},
    {"block_multiple_of", "256"},
    {"full_attn_idxs", "null"},
    {0},
};

const struct family FAMILY_LFM2 = {
    .model_type = "lfm2",
    .generator = "Lfm2ForCausalLM",
    .defaults = DENSE_DEFAULTS,
    .rules = RULES,
    .names = &NAMES,
    .derive = derive_dense,
    .layer_types = LAYER_TYPES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting MOE_DEFAULTS[] = {
    SHARED_DEFAULTS,
    {"hidden_size", "2048"},
    {"intermediate_size", "7168"},
    {"moe_intermediate_size", "1792"},
    {"first_k_dense_replace", "2", "num_dense_layers"},
    {"num_experts", "32"},
    {"num_experts_per_tok", "4"},
    {"use_expert_bias", "true"},
    {"routed_scaling_factor", "1"},
    {"norm_topk_prob", "true"},
    {"norm_topk_epsilon", "1e-6", .is_constant = true},
    {"scoring_func", "sigmoid", .is_constant = true},
    {0},
};

const struct family FAMILY_LFM2_MOE = {
    .model_type = "lfm2_moe",
    .generator = "Lfm2MoeForCausalLM",
    .defaults = MOE_DEFAULTS,
    .rules = RULES,
    .names = &NAMES,
    .experts = &LFM2_EXPERTS,
    .derive = derive_tying,
    .layer_types = LAYER_TYPES,
    .activation = EPILOGUE_SILU_GATE,
};
