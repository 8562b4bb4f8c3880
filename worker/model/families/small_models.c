/* SmolLM3, some of whose layers have no RoPE, and Olmo 3, which norms results instead of inputs. */
#include "model/families/tables.h"

static const struct setting_rule SMOLLM3_RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"mlp_bias", {"false"}},
    {"use_sliding_window", {"false"}},
    {0},
};

static const struct family_setting SMOLLM3_DEFAULTS[] = {
    {"vocab_size", "128256"},     {"hidden_size", "2048"},
    {"num_hidden_layers", "36"},  {"num_attention_heads", "16"},
    {"num_key_value_heads", "4"}, {"max_position_embeddings", "32768"},
    {"pad_token_id", "128004"},   {"tie_word_embeddings", "true"},
    {"attention_bias", "false"},  {"rope_theta", "2000000"},
    {"no_rope_layers", "null"},   {"no_rope_layer_interval", "4"},
    {"layer_types", "null"},      {0},
};

const struct family FAMILY_SMOLLM3 = {
    .model_type = "smollm3",
    .generator = "SmolLM3ForCausalLM",
    .classifier = "SmolLM3ForSequenceClassification",
    .defaults = SMOLLM3_DEFAULTS,
    .rules = SMOLLM3_RULES,
    .names = &LLAMA_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_names OLMO3_NAMES = {
    .prefixes = {"model.", ""},
    .embeddings = "embed_tokens",
    .final_norm = "norm",
    .layers = "layers",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .output = "self_attn.o_proj",
    .after_attention_norm = "post_attention_layernorm",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
    .down = "mlp.down_proj",
    .after_mlp_norm = "post_feedforward_layernorm",
};

static const struct family_setting OLMO3_DEFAULTS[] = {
    {"vocab_size", "50304"},
    {"pad_token_id", "1"},
    {"rms_norm_eps", "1e-5"},
    {"attention_bias", "false"},
    {"rope_theta", "500000"},
    {"sliding_window", "4096"},
    {"layer_types", "null"},
    {"rope_local_base_freq", "500000", .is_constant = true},
    {"sliding_window_pattern", "4", .is_constant = true},
    {"qk_norm_type", "per_layer", .is_constant = true},
    {0},
};

const struct family FAMILY_OLMO3 = {
    .model_type = "olmo3",
    .generator = "Olmo3ForCausalLM",
    .classifier = "Olmo3ForSequenceClassification",
    .defaults = OLMO3_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &OLMO3_NAMES,
    .activation = EPILOGUE_SILU_GATE,
    .has_local_rope = true,
};
