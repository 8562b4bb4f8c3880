/* The MoE families: Mixtral and Qwen3-MoE. */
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
