/* GLM-4.5 to 4.7, and MiniMax M2: GQA with partial RoPE, and experts that are chosen by biased sigmoids. */
#include "model/families/tables.h"

static const struct setting_rule GLM4_MOE_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"scoring_func", {"sigmoid"}},
    {"topk_method", {"noaux_tc"}},
    {0},
};

static const struct family_setting GLM4_MOE_DEFAULTS[] = {
    {"vocab_size", "151552"},
    {"intermediate_size", "10944"},
    {"num_hidden_layers", "46"},
    {"num_attention_heads", "96"},
    {"num_key_value_heads", "8"},
    {"max_position_embeddings", "131072"},
    {"rms_norm_eps", "1e-5"},
    {"attention_bias", "false"},
    {"use_qk_norm", "false"},
    {"partial_rotary_factor", "0.5"},
    {"partial_rope", "true", .is_constant = true},
    {"num_experts", "128", "n_routed_experts"},
    {"num_experts_per_tok", "8"},
    {"moe_intermediate_size", "1408"},
    {"n_shared_experts", "1"},
    {"first_k_dense_replace", "1"},
    {"routed_scaling_factor", "1"},
    {"norm_topk_prob", "true"},
    {"n_group", "1"},
    {"topk_group", "1"},
    {"topk_method", "noaux_tc", .is_constant = true},
    {"num_nextn_predict_layers", "1", "num_mtp_layers"},
    {0},
};

const struct family FAMILY_GLM4_MOE = {
    .model_type = "glm4_moe",
    .generator = "Glm4MoeForCausalLM",
    .defaults = GLM4_MOE_DEFAULTS,
    .rules = GLM4_MOE_RULES,
    .names = &QWEN3_NAMES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
    .lacks_output_bias = true,
};

/* transformers ignores most of these, and the model's own code does not. */
static const struct setting_rule MINIMAX_M2_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"scoring_func", {"sigmoid"}},
    {"use_routing_bias", {"true"}},
    {"use_qk_norm", {"true"}},
    {"qk_norm_type", {"per_layer"}},
    {"shared_intermediate_size", {"0"}},
    {"sliding_window"},
    {0},
};

static const struct family_setting MINIMAX_M2_DEFAULTS[] = {
    {"vocab_size", "200064"},
    {"hidden_size", "3072"},
    {"intermediate_size", "1536"},
    {"num_hidden_layers", "62"},
    {"num_attention_heads", "48"},
    {"num_key_value_heads", "8"},
    {"head_dim", "128"},
    {"max_position_embeddings", "196608"},
    {"rope_theta", "5000000"},
    {"rotary_dim", "null"},
    {"partial_rope", "true", .is_constant = true},
    {"qk_norm_type", "per_layer", .is_constant = true},
    {"num_experts", "256", "num_local_experts"},
    {"num_experts_per_tok", "8"},
    {"scoring_func", "sigmoid", .is_constant = true},
    {"norm_topk_prob", "true", .is_constant = true},
    {"num_nextn_predict_layers", "0", "num_mtp_modules"},
    {0},
};

const struct family FAMILY_MINIMAX_M2 = {
    .model_type = "minimax_m2",
    .generator = "MiniMaxM2ForCausalLM",
    .defaults = MINIMAX_M2_DEFAULTS,
    .rules = MINIMAX_M2_RULES,
    .names = &QWEN3_NAMES,
    .experts = &MINIMAX_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};
