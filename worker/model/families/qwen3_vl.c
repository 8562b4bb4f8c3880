/* Qwen3-VL's language models. On text, their RoPE's three axes have one position, so they are Qwen3. */
#include "model/families/tables.h"

/* clang-format off */
#define QWEN3_VL_SETTINGS \
    {"vocab_size", "151936"}, {"max_position_embeddings", "128000"}, {"rope_theta", "500000"}, \
    {"attention_bias", "false"}
/* clang-format on */

static const struct family_setting DENSE_DEFAULTS[] = {
    QWEN3_VL_SETTINGS,
    {"intermediate_size", "22016"},
    {"num_key_value_heads", "32"},
    {"head_dim", "128"},
    {0},
};

const struct family FAMILY_QWEN3_VL = {
    .model_type = "qwen3_vl_text",
    .generator = "Qwen3VLTextModel",
    .defaults = DENSE_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &QWEN3_NAMES,
    .activation = EPILOGUE_SILU_GATE,
};

static const struct family_setting MOE_DEFAULTS[] = {
    QWEN3_VL_SETTINGS,
    {"hidden_size", "2048"},
    {"intermediate_size", "5632"},
    {"num_hidden_layers", "24"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "16"},
    {"num_experts", "60", "num_local_experts"},
    {"num_experts_per_tok", "4"},
    {"moe_intermediate_size", "1408"},
    {"decoder_sparse_step", "1"},
    {"mlp_only_layers", "null"},
    {"norm_topk_prob", "true", .is_constant = true},
    {0},
};

const struct family FAMILY_QWEN3_VL_MOE = {
    .model_type = "qwen3_vl_moe_text",
    .generator = "Qwen3VLMoeTextModel",
    .defaults = MOE_DEFAULTS,
    .rules = LLAMA_RULES,
    .names = &QWEN3_NAMES,
    .experts = &QWEN3_EXPERTS,
    .activation = EPILOGUE_SILU_GATE,
};
