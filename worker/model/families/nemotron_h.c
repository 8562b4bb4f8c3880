/* Nemotron-H and Nemotron 3. Each layer is one of Mamba-2, attention without RoPE, a dense MLP and MoE. */
#include "model/families/tables.h"

static const struct family_names NAMES = {
    .prefixes = {"backbone.", "model.", ""},
    .embeddings = "embeddings",
    .final_norm = "norm_f",
    .layers = "layers",
    .attention_norm = "norm",
    .qkv = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"},
    .output = "mixer.o_proj",
    .mamba = "mixer",
    .mlp_norm = "norm",
    .up = {"mixer.up_proj"},
    .down = "mixer.down_proj",
};

static const struct layer_type LAYER_TYPES[] = {
    {"full_attention", MIXER_GQA, MLP_NONE},
    {"attention", MIXER_GQA, MLP_NONE},
    {"*", MIXER_GQA, MLP_NONE},
    {"linear_attention", MIXER_MAMBA, MLP_NONE},
    {"mamba", MIXER_MAMBA, MLP_NONE},
    {"M", MIXER_MAMBA, MLP_NONE},
    {"mlp", MIXER_NONE, MLP_DENSE},
    {"-", MIXER_NONE, MLP_DENSE},
    {"moe", MIXER_NONE, MLP_MOE},
    {"E", MIXER_NONE, MLP_MOE},
    {0},
};

static const struct setting_rule RULES[] = {
    {"mlp_hidden_act", {"relu2"}},
    {"mamba_hidden_act", {"silu", "swish"}},
    {"mlp_bias", {"false"}},
    {"attention_bias", {"false"}},
    {"n_shared_experts", {"1"}},
    {"sliding_window"},
    {"block_configs"},
    {0},
};

static const struct family_setting DEFAULTS[] = {
    {"vocab_size", "131072"},
    {"intermediate_size", "21504"},
    {"num_key_value_heads", "8"},
    {"head_dim", "128", "attention_head_dim"},
    {"max_position_embeddings", "4096"},
    {"rms_norm_eps", "1e-5", "layer_norm_epsilon", .is_constant = true},
    {"pad_token_id", "0"},
    {"position_embedding_type", "nope", .is_constant = true},
    {"layer_types", "null", "layers_block_type"},
    {"hybrid_override_pattern", "ME*-"},
    {"mamba_n_heads", "128", "mamba_num_heads"},
    {"mamba_d_head", "64", "mamba_head_dim"},
    {"mamba_d_state", "128", "ssm_state_size"},
    {"mamba_n_groups", "8", "n_groups"},
    {"mamba_d_conv", "4", "conv_kernel"},
    {"mamba_conv_bias", "true", "use_conv_bias"},
    {"use_bias", "false"},
    {"time_step_limit", "null", "mamba_dt_limit"},
    {"num_experts", "8", "n_routed_experts"},
    {"num_experts_per_tok", "2"},
    {"moe_intermediate_size", "7688"},
    {"shared_expert_intermediate_size", "7688", "moe_shared_expert_intermediate_size"},
    {"moe_latent_size", "null"},
    {"routed_scaling_factor", "1"},
    {"norm_topk_prob", "true"},
    {"n_group", "1"},
    {"topk_group", "1"},
    {"topk_method", "noaux_tc", .is_constant = true},
    {0},
};

static bool derive(json_t *settings, struct error *error) {
    (void)error;
    /* Without experts there is no shared one, for a dense MLP to take its size from. */
    if (json_integer_value(setting_get(settings, "num_experts")) == 0) {
        json_object_del(settings, "shared_expert_intermediate_size");
    }
    /* The list of layers says how many there are, whatever num_hidden_layers says. */
    const json_t *list = setting_get(settings, "layer_types");
    size_t count =
        list ? json_array_size(list) : json_string_length(setting_get(settings, "hybrid_override_pattern"));
    json_object_set_new(settings, "num_hidden_layers", json_integer((json_int_t)count));
    return true;
}

const struct family FAMILY_NEMOTRON_H = {
    .model_type = "nemotron_h",
    .generator = "NemotronHForCausalLM",
    .defaults = DEFAULTS,
    .rules = RULES,
    .names = &NAMES,
    .experts = &NEMOTRON_H_EXPERTS,
    .derive = derive,
    .skipped = {"mtp.*"},
    .layer_types = LAYER_TYPES,
    .activation = EPILOGUE_RELU2,
};
