/* Qwen3-Next, and Qwen3.5 and its successors: Gated DeltaNet, with gated attention in every fourth layer. */
#include "model/families/tables.h"

static const struct layer_type LAYER_TYPES[] = {
    {"full_attention", MIXER_GQA},
    {"linear_attention", MIXER_DELTANET},
    {0},
};

static const struct layer_type NEXT_LAYER_TYPES[] = {
    {"full_attention", MIXER_GQA},
    {"linear_attention", MIXER_DELTANET, .variant = DELTANET_INTERLEAVED},
    {0},
};

/* transformers reads neither of the last two, and other engines do. */
static const struct setting_rule RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"attn_output_gate", {"true"}},
    {"output_gate_type", {"silu", "swish"}},
    {0},
};

/* clang-format off */
#define SHARED_MOE_DEFAULTS \
    QWEN_HYBRID_DEFAULTS, \
    {"hidden_size", "2048"}, \
    {"num_key_value_heads", "2"}, \
    {"moe_intermediate_size", "512"}, \
    {"shared_expert_intermediate_size", "512"}
/* clang-format on */

#define SHARED_TRAITS                                                                                        \
    .rules = RULES, .names = &QWEN3_NAMES, .skipped = {"mtp.*", "*.mtp.*", "*visual.*"},                     \
    .activation = EPILOGUE_SILU_GATE, .norms_add_one = true

static const struct family_setting DENSE_DEFAULTS[] = {
    QWEN_HYBRID_DEFAULTS,
    {"vocab_size", "248320"},
    {"intermediate_size", "12288"},
    {"num_key_value_heads", "4"},
    {"linear_value_heads_tiled", "false"},
    {0},
};

const struct family FAMILY_QWEN3_5_TEXT = {
    .model_type = "qwen3_5_text",
    .generator = "Qwen3_5ForCausalLM",
    .classifier = "Qwen3_5TextForSequenceClassification",
    .defaults = DENSE_DEFAULTS,
    .layer_types = LAYER_TYPES,
    SHARED_TRAITS,
};

static const struct family_setting MOE_DEFAULTS[] = {
    SHARED_MOE_DEFAULTS,
    {"vocab_size", "248320"},
    {"num_hidden_layers", "40"},
    {"num_experts", "256"},
    {"num_experts_per_tok", "8"},
    {"norm_topk_prob", "true", .is_constant = true},
    {"linear_value_heads_tiled", "false"},
    {0},
};

const struct family FAMILY_QWEN3_5_MOE_TEXT = {
    .model_type = "qwen3_5_moe_text",
    .generator = "Qwen3_5MoeForCausalLM",
    .defaults = MOE_DEFAULTS,
    .layer_types = LAYER_TYPES,
    .experts = &QWEN3_NEXT_EXPERTS,
    SHARED_TRAITS,
};

static const struct family_setting NEXT_DEFAULTS[] = {
    SHARED_MOE_DEFAULTS,           {"vocab_size", "151936"},
    {"intermediate_size", "5632"}, {"num_hidden_layers", "48"},
    {"num_experts", "512"},        {"num_experts_per_tok", "10"},
    {"norm_topk_prob", "true"},    {"decoder_sparse_step", "1"},
    {"mlp_only_layers", "null"},   {0},
};

const struct family FAMILY_QWEN3_NEXT = {
    .model_type = "qwen3_next",
    .generator = "Qwen3NextForCausalLM",
    .classifier = "Qwen3NextForSequenceClassification",
    .defaults = NEXT_DEFAULTS,
    .layer_types = NEXT_LAYER_TYPES,
    .experts = &QWEN3_NEXT_EXPERTS,
    SHARED_TRAITS,
};
