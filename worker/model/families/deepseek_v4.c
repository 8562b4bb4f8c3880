/* DeepSeek V4: compressed attention and MoE, around hyper-connections. */
#include "model/families/tables.h"
#include "model/layers/residual.h"

static const struct family_names NAMES = {
    .prefixes = {"", "model."},
    .embeddings = "embed",
    .head = "head",
    .final_norm = "norm",
    .layers = "layers",
    .attention_norm = "attn_norm",
    .mlp_norm = "ffn_norm",
    /* As transformers saves them. */
    .respellings = {{"embed", "embed_tokens"}, {"hc_head_", "hc_head.hc_"}, {"attn.kv_norm", "attn.norm"}},
};

static const struct layer_type LAYER_TYPES[] = {
    {"sliding_attention", MIXER_COMPRESSED},
    {"compressed_sparse_attention", MIXER_COMPRESSED, .variant = 1},
    {"heavily_compressed_attention", MIXER_COMPRESSED, .variant = 2},
    {0},
};

/* transformers always normalizes the chosen experts' weights, and has no groups. */
static const struct setting_rule RULES[] = {
    {"hidden_act", {"silu", "swish"}},
    {"attention_bias", {"false"}},
    {"mlp_bias", {"false"}},
    {"num_key_value_heads", {"1"}},
    {"n_shared_experts", {"1"}},
    {"norm_topk_prob", {"true"}},
    {"topk_method", {"noaux_tc"}},
    {"n_group", {"1"}},
    {0},
};

static const struct family_setting DEFAULTS[] = {
    {"vocab_size", "129280"},
    {"num_hidden_layers", "43"},
    {"max_position_embeddings", "1048576"},
    {"num_nextn_predict_layers", "1"},
    {"hc_mult", "4"},
    {"hc_sinkhorn_iters", "20"},
    {"hc_eps", "1e-6"},

    {"num_attention_heads", "64"},
    {"head_dim", "512"},
    {"q_lora_rank", "1024"},
    {"sliding_window", "128"},
    {"o_groups", "8"},
    {"o_lora_rank", "1024"},
    {"index_n_heads", "64"},
    {"index_head_dim", "128"},
    {"index_topk", "512"},
    {"compress_rope_theta", "160000"},
    {"layer_types", "null"},
    {"compress_ratios", "null"},
    {"compress_rates", "null"},
    {"compress_rate_csa", "null"},
    {"compress_rate_hca", "null"},
    {"qk_rope_head_dim", "null"},

    {"num_experts", "256", "n_routed_experts"},
    {"num_experts_per_tok", "6"},
    {"moe_intermediate_size", "2048"},
    {"n_shared_experts", "1"},
    {"scoring_func", "sqrtsoftplus"},
    {"norm_topk_prob", "true"},
    {"routed_scaling_factor", "1.5"},
    {"swiglu_limit", "10"},
    {"num_hash_layers", "3"},
    {"mlp_layer_types", "null"},
    {0},
};

const struct family FAMILY_DEEPSEEK_V4 = {
    .model_type = "deepseek_v4",
    .generator = "DeepseekV4ForCausalLM",
    .defaults = DEFAULTS,
    .rules = RULES,
    .derive = compressed_attention_derive,
    .names = &NAMES,
    .skipped = {"mtp.*", "*.mtp.*"},
    .experts = &DEEPSEEK_V4_EXPERTS,
    .layer_types = LAYER_TYPES,
    .residual = &HYPER_CONNECTIONS,
    .mixer = MIXER_COMPRESSED,
    .activation = EPILOGUE_SILU_GATE,
    .has_local_rope = true,
};
