/* Gemma 3. */
#include "model/families/tables.h"

static const struct family_names NAMES = {
    .prefixes = {"model.", "language_model.model.", "model.language_model.", ""},
    SANDWICH_NAMES,
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
};

static const struct setting_rule RULES[] = {
    {"hidden_activation", {"gelu_pytorch_tanh", "gelu_new"}},
    {"attn_logit_softcapping"},
    {"final_logit_softcapping"},
    {"use_bidirectional_attention", {"false"}},
    {0},
};

static const struct family_setting DEFAULTS[] = {
    {"vocab_size", "262208"},
    {"hidden_size", "2304"},
    {"intermediate_size", "9216"},
    {"num_hidden_layers", "26"},
    {"num_attention_heads", "8"},
    {"num_key_value_heads", "4"},
    {"head_dim", "256"},
    {"max_position_embeddings", "131072"},
    {"tie_word_embeddings", "true"},
    {"pad_token_id", "0"},
    {"attention_bias", "false"},
    {"query_pre_attn_scalar", "256"},
    {"rope_theta", "1000000"},
    {"rope_local_base_freq", "10000"},
    {"sliding_window", "4096"},
    {"sliding_window_pattern", "6"},
    {"layer_types", "null"},
    {0},
};

const struct family FAMILY_GEMMA3_TEXT = {
    .model_type = "gemma3_text",
    .generator = "Gemma3ForCausalLM",
    .classifier = "Gemma3TextForSequenceClassification",
    .defaults = DEFAULTS,
    .rules = RULES,
    .names = &NAMES,
    .activation = EPILOGUE_GELU_GATE,
    .norms_add_one = true,
    .scales_embeddings = true,
    .has_local_rope = true,
};
