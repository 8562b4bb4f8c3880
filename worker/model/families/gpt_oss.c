/* gpt-oss: attention sinks, a window in every second layer, and experts with biases and a clamped gate. */
#include "model/families/tables.h"

static const struct family_names NAMES = {
    .prefixes = {"model.", ""},
    USUAL_NAMES,
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .sinks = "self_attn.sinks",
    .mlp_norm = "post_attention_layernorm",
};

static const struct family_setting DEFAULTS[] = {
    {"vocab_size", "201088"},
    {"hidden_size", "2880"},
    {"intermediate_size", "2880"},
    {"num_hidden_layers", "36"},
    {"num_attention_heads", "64"},
    {"num_key_value_heads", "8"},
    {"head_dim", "64"},
    {"max_position_embeddings", "131072"},
    {"rms_norm_eps", "1e-5"},
    {"attention_bias", "true"},
    {"rope_theta", "150000"},
    {"rope_parameters", "{\"rope_type\": \"yarn\", \"factor\": 32.0, \"truncate\": false, "
                        "\"original_max_position_embeddings\": 4096}"},
    {"sliding_window", "128"},
    {"layer_types", "null"},
    {"sliding_window_pattern", "2", .is_constant = true},
    {"num_experts", "128", "num_local_experts"},
    {"num_experts_per_tok", "4"},
    {"norm_topk_prob", "true", .is_constant = true},
    {"swiglu_limit", "7"},
    {"swiglu_alpha", "1.702"},
    {"swiglu_up_offset", "1", .is_constant = true},
    {0},
};

const struct family FAMILY_GPT_OSS = {
    .model_type = "gpt_oss",
    .generator = "GptOssForCausalLM",
    .classifier = "GptOssForSequenceClassification",
    .defaults = DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &NAMES,
    .experts = &GPT_OSS_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};
