/* Llama, and the dense families that differ from it in a few settings. */
#include "model/families/tables.h"

const struct family_names LLAMA_NAMES = {
    .prefixes = {"model.", ""},
    USUAL_NAMES,
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .mlp_norm = "post_attention_layernorm",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
};

const struct setting_rule LLAMA_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"mlp_bias", {"false"}},
    {0},
};

static const struct family_setting LLAMA_DEFAULTS[] = {
    {"attention_bias", "false"},
    {0},
};

const struct family FAMILY_LLAMA = {
    .model_type = "llama",
    .generator = "LlamaForCausalLM",
    .classifier = "LlamaForSequenceClassification",
    .defaults = LLAMA_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting MISTRAL_DEFAULTS[] = {
    {"intermediate_size", "14336"}, {"num_key_value_heads", "8"}, {"max_position_embeddings", "131072"},
    {"sliding_window", "4096"},     {"layer_types", "null"},      {0},
};

const struct family FAMILY_MISTRAL = {
    .model_type = "mistral",
    .generator = "MistralForCausalLM",
    .classifier = "MistralForSequenceClassification",
    .defaults = MISTRAL_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting MINISTRAL3_DEFAULTS[] = {
    {"vocab_size", "131072"},
    {"intermediate_size", "14336"},
    {"num_hidden_layers", "34"},
    {"num_key_value_heads", "8"},
    {"head_dim", "128"},
    {"max_position_embeddings", "262144"},
    {"rms_norm_eps", "1e-5"},
    {"pad_token_id", "11"},
    {"sliding_window", "null"},
    {"rope_parameters",
     "{\"type\": \"yarn\", \"rope_theta\": 1e6, \"factor\": 16, \"mscale\": 1, \"mscale_all_dim\": 1,"
     " \"original_max_position_embeddings\": 16384, \"llama_4_scaling_beta\": 0.1}"},
    {"scales_queries", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_MINISTRAL3 = {
    .model_type = "ministral3",
    .generator = "Ministral3ForCausalLM",
    .classifier = "Ministral3ForSequenceClassification",
    .defaults = MINISTRAL3_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting QWEN2_DEFAULTS[] = {
    {"vocab_size", "151936"},
    {"intermediate_size", "22016"},
    {"num_key_value_heads", "32"},
    {"max_position_embeddings", "32768"},
    {"use_sliding_window", "false"},
    {"sliding_window", "4096"},
    {"max_window_layers", "28"},
    {"layer_types", "null"},
    {"attention_bias", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_QWEN2 = {
    .model_type = "qwen2",
    .generator = "Qwen2ForCausalLM",
    .classifier = "Qwen2ForSequenceClassification",
    .defaults = QWEN2_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
    .lacks_output_bias = true,
};

const struct family_names QWEN3_NAMES = {
    .prefixes = {"model.", ""},
    USUAL_NAMES,
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .mlp_norm = "post_attention_layernorm",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
};

static const struct family_setting QWEN3_DEFAULTS[] = {
    {"vocab_size", "151936"},
    {"intermediate_size", "22016"},
    {"num_key_value_heads", "32"},
    {"max_position_embeddings", "32768"},
    {"use_sliding_window", "false"},
    {"sliding_window", "4096"},
    {"max_window_layers", "28"},
    {"layer_types", "null"},
    {"head_dim", "128"},
    {"attention_bias", "false"},
    {0},
};

const struct family FAMILY_QWEN3 = {
    .model_type = "qwen3",
    .generator = "Qwen3ForCausalLM",
    .classifier = "Qwen3ForSequenceClassification",
    .defaults = QWEN3_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &QWEN3_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_names PHI3_NAMES = {
    .prefixes = {"model.", ""},
    USUAL_NAMES,
    .qkv = {"self_attn.qkv_proj"},
    .mlp_norm = "post_attention_layernorm",
    .up = {"mlp.gate_up_proj"},
};

static const struct family_setting PHI3_DEFAULTS[] = {
    {"vocab_size", "32064"},
    {"hidden_size", "3072"},
    {"intermediate_size", "8192"},
    {"max_position_embeddings", "4096"},
    {"original_max_position_embeddings", "4096"},
    {"rms_norm_eps", "1e-5"},
    {"pad_token_id", "32000"},
    {"sliding_window", "null"},
    {0},
};

const struct family FAMILY_PHI3 = {
    .model_type = "phi3",
    .generator = "Phi3ForCausalLM",
    .classifier = "Phi3ForSequenceClassification",
    .defaults = PHI3_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &PHI3_NAMES,
    .activation = EPILOGUE_SILU_GATE,
    .has_phi_rope = true,
};
