/* Granite: Llama with multipliers. It may have experts, and from version 4 on Mamba-2 layers. */
#include "model/families/tables.h"
#include "model/layers/layers.h"

/* clang-format off */
#define GRANITE_SETTINGS \
    {"attention_bias", "false"}, {"attention_multiplier", "1"}, {"embedding_multiplier", "1"}, \
    {"residual_multiplier", "1"}, {"logits_scaling", "1"}
/* clang-format on */

static const struct family_setting DEFAULTS[] = {
    GRANITE_SETTINGS,
    {0},
};

const struct family FAMILY_GRANITE = {
    .model_type = "granite",
    .generator = "GraniteForCausalLM",
    .defaults = DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting MOE_DEFAULTS[] = {
    GRANITE_SETTINGS,
    {"num_experts", "8", "num_local_experts"},
    {"num_experts_per_tok", "2"},
    {"norm_topk_prob", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_GRANITE_MOE = {
    .model_type = "granitemoe",
    .generator = "GraniteMoeForCausalLM",
    .defaults = MOE_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .experts = &GRANITE_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_names HYBRID_NAMES = {
    .prefixes = {"model.", ""},
    .embeddings = "embed_tokens",
    .final_norm = "norm",
    .layers = "layers",
    .attention_norm = "input_layernorm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .output = "self_attn.o_proj",
    .mamba = "mamba",
    .mlp_norm = "post_attention_layernorm",
    .up = {"shared_mlp.input_linear"},
    .down = "shared_mlp.output_linear",
};

static const struct layer_type HYBRID_LAYERS[] = {
    {"full_attention", MIXER_GQA},
    {"linear_attention", MIXER_MAMBA},
    {"attention", MIXER_GQA},
    {"mamba", MIXER_MAMBA},
    {0},
};

static const struct setting_rule HYBRID_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"normalization_function", {"rmsnorm"}},
    {0},
};

static const struct family_setting HYBRID_DEFAULTS[] = {
    GRANITE_SETTINGS,
    {"layer_types", "null", "layers_block_type"},
    {"full_attn_idxs", "[]", .is_constant = true},
    {"mamba_n_heads", "128"},
    {"mamba_d_head", "auto"},
    {"mamba_expand", "2"},
    {"mamba_d_state", "256"},
    {"mamba_n_groups", "1"},
    {"mamba_d_conv", "4"},
    {"mamba_conv_bias", "true"},
    {"use_bias", "false", "mamba_proj_bias"},
    {"time_step_limit", "null"},
    {"position_embedding_type", "null"},
    {"num_experts", "8", "num_local_experts"},
    {"num_experts_per_tok", "2"},
    {"norm_topk_prob", "true", .is_constant = true},
    {"shared_expert_intermediate_size", "1024", "shared_intermediate_size"},
    {0},
};

static bool derive_mamba_head(json_t *settings, struct error *error) {
    if (!setting_is_text(setting_get(settings, "mamba_d_head"), "auto")) {
        return true;
    }
    int hidden = 0;
    int expansion = 0;
    int heads = 0;
    if (!setting_read_size(&hidden, settings, "hidden_size", MAX_WIDTH, error) ||
        !setting_read_size(&expansion, settings, "mamba_expand", MAX_HEADS, error) ||
        !setting_read_size(&heads, settings, "mamba_n_heads", MAX_HEADS, error)) {
        return false;
    }
    json_object_set_new(settings, "mamba_d_head", json_integer(expansion * hidden / heads));
    return true;
}

const struct family FAMILY_GRANITE_HYBRID = {
    .model_type = "granitemoehybrid",
    .generator = "GraniteMoeHybridForCausalLM",
    .defaults = HYBRID_DEFAULTS,
    .rules = HYBRID_RULES,
    .names = &HYBRID_NAMES,
    .experts = &GRANITE_EXPERTS,
    .derive = derive_mamba_head,
    .layer_types = HYBRID_LAYERS,
    .activation = EPILOGUE_SILU_GATE,
};
