/* The MoE families: Mixtral, Qwen3-MoE, and DeepSeek V2 and V3, which also have MLA. */
#include "model/families/tables.h"

static const struct family_setting MIXTRAL_DEFAULTS[] = {
    {"intermediate_size", "14336"},
    {"num_key_value_heads", "8"},
    {"max_position_embeddings", "131072"},
    {"rms_norm_eps", "1e-5"},
    {"rope_theta", "1000000"},
    {"sliding_window", "null"},
    {"num_experts", "8", "num_local_experts"},
    {"num_experts_per_tok", "2"},
    {"norm_topk_prob", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_MIXTRAL = {
    .model_type = "mixtral",
    .generator = "MixtralForCausalLM",
    .classifier = "MixtralForSequenceClassification",
    .defaults = MIXTRAL_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .experts = &MIXTRAL_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting QWEN3_MOE_DEFAULTS[] = {
    {"vocab_size", "151936"},      {"hidden_size", "2048"},
    {"intermediate_size", "6144"}, {"num_hidden_layers", "24"},
    {"num_key_value_heads", "4"},  {"max_position_embeddings", "32768"},
    {"attention_bias", "false"},   {"use_sliding_window", "false"},
    {"sliding_window", "4096"},    {"num_experts", "128", "num_local_experts"},
    {"num_experts_per_tok", "8"},  {"moe_intermediate_size", "768"},
    {"norm_topk_prob", "false"},   {"decoder_sparse_step", "1"},
    {"mlp_only_layers", "null"},   {0},
};

const struct family FAMILY_QWEN3_MOE = {
    .model_type = "qwen3_moe",
    .generator = "Qwen3MoeForCausalLM",
    .classifier = "Qwen3MoeForSequenceClassification",
    .defaults = QWEN3_MOE_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &QWEN3_NAMES,
    .experts = &QWEN3_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};

/* transformers ignores norm_topk_prob here and the model's own code does not, so only false is certain. */
static const struct setting_rule DEEPSEEK_V2_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"mlp_bias", {"false"}},
    {"moe_layer_freq", {"1"}},
    {"scoring_func", {"softmax"}},
    {"topk_method", {"greedy", "group_limited_greedy"}},
    {"norm_topk_prob", {"false"}},
    {0},
};

static const struct family_setting DEEPSEEK_V2_DEFAULTS[] = {
    {"vocab_size", "102400"},
    {"attention_bias", "false"},
    {"kv_lora_rank", "512"},
    {"q_lora_rank", "1536"},
    {"qk_nope_head_dim", "128"},
    {"qk_rope_head_dim", "64"},
    {"v_head_dim", "128"},
    {"num_experts", "64", "n_routed_experts"},
    {"num_experts_per_tok", "null"},
    {"moe_intermediate_size", "1407"},
    {"n_shared_experts", "2"},
    {"first_k_dense_replace", "0"},
    {"routed_scaling_factor", "1"},
    {"topk_method", "greedy"},
    {"n_group", "null"},
    {"topk_group", "null"},
    {0},
};

const struct family FAMILY_DEEPSEEK_V2 = {
    .model_type = "deepseek_v2",
    .generator = "DeepseekV2ForCausalLM",
    .classifier = "DeepseekV2ForSequenceClassification",
    .defaults = DEEPSEEK_V2_DEFAULTS,
    .rules = DEEPSEEK_V2_RULES,
    .names = &LLAMA_NAMES,
    .experts = &QWEN3_EXPERTS,
    .mixer = MIXER_MLA,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct setting_rule DEEPSEEK_V3_RULES[] = {
    {"hidden_act", {"silu", "swish"}}, {"moe_layer_freq", {"1"}},     {"scoring_func", {"sigmoid"}},
    {"topk_method", {"noaux_tc"}},     {"rope_interleave", {"true"}}, {0},
};

static const struct family_setting DEEPSEEK_V3_DEFAULTS[] = {
    {"vocab_size", "129280"},
    {"hidden_size", "7168"},
    {"intermediate_size", "18432"},
    {"num_hidden_layers", "61"},
    {"num_attention_heads", "128"},
    {"max_position_embeddings", "4096"},
    {"attention_bias", "false"},
    {"kv_lora_rank", "512"},
    {"q_lora_rank", "1536"},
    {"qk_nope_head_dim", "128"},
    {"qk_rope_head_dim", "64"},
    {"v_head_dim", "128"},
    {"num_experts", "256", "n_routed_experts"},
    {"num_experts_per_tok", "8"},
    {"moe_intermediate_size", "2048"},
    {"n_shared_experts", "1"},
    {"first_k_dense_replace", "3"},
    {"routed_scaling_factor", "2.5"},
    {"norm_topk_prob", "true"},
    {"n_group", "8"},
    {"topk_group", "4"},
    {"num_nextn_predict_layers", "1", "num_mtp_layers"},
    {"topk_method", "noaux_tc", .is_constant = true},
    {0},
};

const struct family FAMILY_DEEPSEEK_V3 = {
    .model_type = "deepseek_v3",
    .generator = "DeepseekV3ForCausalLM",
    .classifier = "DeepseekV3ForSequenceClassification",
    .defaults = DEEPSEEK_V3_DEFAULTS,
    .rules = DEEPSEEK_V3_RULES,
    .names = &LLAMA_NAMES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    .mixer = MIXER_MLA,
    .activation = EPILOGUE_SILU_GATE,
};
