/* Qwen4: Gated DeltaNet and attention over chosen positions, around a gated residual of several streams. */
#include "model/families/tables.h"
#include "model/layers/residual.h"

static const struct family_names NAMES = {
    .prefixes = {"model.", ""},
    .embeddings = "embed_tokens",
    .layers = "layers",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .output = "self_attn.o_proj",
    .up = {"mlp.gate_proj", "mlp.up_proj"},
    .down = "mlp.down_proj",
};

static const struct layer_type LAYER_TYPES[] = {
    {"full_attention", MIXER_GQA},
    {"linear_attention", MIXER_DELTANET},
    {"indexed_attention", MIXER_GQA},
    {0},
};

static const struct setting_rule RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"output_gate_type", {"sigmoid", "silu"}},
    {"indexer_kv_heads", {"1"}},
    {0},
};

/* clang-format off */
#define QWEN4_SETTINGS \
    QWEN_HYBRID_DEFAULTS, {"vocab_size", "248320"}, {"hidden_size", "2048"}, {"num_hidden_layers", "40"}, \
    {"num_key_value_heads", "2"}, {"partial_rotary_factor", "null"}, {"output_gate_type", "null"}, \
    {"hc_count", "4"}, {"hc_lowrank", "320"}, \
    {"indexer_head_dim", "256"}, {"indexer_budget", "2048"}, {"indexer_compress_ratio", "4"}
/* clang-format on */

#define QWEN4_TRAITS                                                                                         \
    .rules = RULES, .names = &NAMES, .layer_types = LAYER_TYPES, .residual = &GATED_RESIDUAL,                \
    .skipped = {"mtp.*", "*.mtp.*", "*visual.*"}, .activation = EPILOGUE_SILU_GATE, .norms_add_one = true

static const struct family_setting DENSE_DEFAULTS[] = {
    QWEN4_SETTINGS,
    {"intermediate_size", "12288"},
    {"indexer_n_heads", "16"},
    {0},
};

const struct family FAMILY_QWEN4 = {
    .model_type = "qwen4_text",
    .generator = "Qwen4ForCausalLM",
    .classifier = "Qwen4TextForSequenceClassification",
    .defaults = DENSE_DEFAULTS,
    QWEN4_TRAITS,
};

static const struct family_setting MOE_DEFAULTS[] = {
    QWEN4_SETTINGS,
    {"indexer_n_heads", "4"},
    {"num_experts", "512"},
    {"num_experts_per_tok", "10"},
    {"norm_topk_prob", "true"},
    {"moe_intermediate_size", "512"},
    {"shared_expert_intermediate_size", "512"},
    {"ple_layer_ids", "null"},
    {"ple_embed_dim", "null"},
    {"ple_conv_kernel_size", "4"},
    {"ngram_size", "3"},
    {"heads_per_ngram", "8"},
    {"ngram_vocab_size_base", "20000000"},
    {"make_ngram_vocab_size_divisible_by", "128"},
    {"seed", "1234"},
    {"eos_token_id", "null"},
    {0},
};

#define QWEN4_MOE_TRAITS                                                                                     \
    QWEN4_TRAITS, .defaults = MOE_DEFAULTS, .experts = &QWEN3_NEXT_EXPERTS, .extra = &NGRAM_LAYER

const struct family FAMILY_QWEN4_MOE = {
    .model_type = "qwen4_moe_text",
    .generator = "Qwen4MoeForCausalLM",
    QWEN4_MOE_TRAITS,
};

/* The same, under the name that it was first published with. */
const struct family FAMILY_QWEN4_EXP = {
    .model_type = "qwen4_exp_text",
    .generator = "Qwen4ExpForCausalLM",
    QWEN4_MOE_TRAITS,
};
