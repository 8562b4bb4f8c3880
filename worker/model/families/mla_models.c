/* The families with MLA: DeepSeek V2 to V3.2, and those that took up V3's layers. */
#include "model/families/tables.h"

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

/* clang-format off */
#define DEEPSEEK_V3_LAYERS .names = &LLAMA_NAMES, .mixer = MIXER_MLA, .activation = EPILOGUE_SILU_GATE

#define V3_RULES \
    {"hidden_act", {"silu", "swish"}}, {"moe_layer_freq", {"1"}}, {"topk_method", {"noaux_tc"}}, \
    {"rope_interleave", {"true"}}

/* A later item with the same key replaces one of these. */
#define V3_DEFAULTS \
    {"vocab_size", "129280"}, {"hidden_size", "7168"}, {"intermediate_size", "18432"}, \
    {"num_hidden_layers", "61"}, {"num_attention_heads", "128"}, {"max_position_embeddings", "4096"}, \
    {"attention_bias", "false"}, {"kv_lora_rank", "512"}, {"q_lora_rank", "1536"}, {"qk_nope_head_dim", "128"}, \
    {"qk_rope_head_dim", "64"}, {"v_head_dim", "128"}, {"num_experts", "256", "n_routed_experts"}, \
    {"num_experts_per_tok", "8"}, {"moe_intermediate_size", "2048"}, {"n_shared_experts", "1"}, \
    {"first_k_dense_replace", "3"}, {"routed_scaling_factor", "2.5"}, {"norm_topk_prob", "true"}, \
    {"n_group", "8"}, {"topk_group", "4"}, {"num_nextn_predict_layers", "1", "num_mtp_layers"}, \
    {"topk_method", "noaux_tc", .is_constant = true}

#define GLM_DEFAULTS \
    V3_DEFAULTS, {"vocab_size", "154880"}, {"max_position_embeddings", "202752"}, {"rms_norm_eps", "1e-5"}, \
    {"qk_nope_head_dim", "192"}, {"v_head_dim", "256"}, {"n_group", "1"}, {"topk_group", "1"}, \
    {"mlp_layer_types", "null"}

#define INDEXER_DEFAULTS {"layer_types", "null"}, {"index_topk", "2048"}, {"index_head_dim", "128"}
/* clang-format on */

static const struct setting_rule DEEPSEEK_V3_RULES[] = {V3_RULES, {"scoring_func", {"sigmoid"}}, {0}};
static const struct family_setting DEEPSEEK_V3_DEFAULTS[] = {V3_DEFAULTS, {0}};

const struct family FAMILY_DEEPSEEK_V3 = {
    .model_type = "deepseek_v3",
    .generator = "DeepseekV3ForCausalLM",
    .classifier = "DeepseekV3ForSequenceClassification",
    .defaults = DEEPSEEK_V3_DEFAULTS,
    .rules = DEEPSEEK_V3_RULES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    DEEPSEEK_V3_LAYERS,
};

const struct family FAMILY_KIMI_K2 = {
    .model_type = "kimi_k2",
    .generator = "DeepseekV3ForCausalLM",
    .defaults = DEEPSEEK_V3_DEFAULTS,
    .rules = DEEPSEEK_V3_RULES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    DEEPSEEK_V3_LAYERS,
};

static const struct family_setting GLM4_MOE_LITE_DEFAULTS[] = {
    GLM_DEFAULTS,
    {"hidden_size", "2048"},
    {"intermediate_size", "10240"},
    {"moe_intermediate_size", "1536"},
    {"num_hidden_layers", "47"},
    {"num_attention_heads", "20"},
    {"q_lora_rank", "768"},
    {"num_experts", "64", "n_routed_experts"},
    {"num_experts_per_tok", "4"},
    {"routed_scaling_factor", "1.8"},
    {"first_k_dense_replace", "1", .is_constant = true},
    {0},
};

const struct family FAMILY_GLM4_MOE_LITE = {
    .model_type = "glm4_moe_lite",
    .generator = "Glm4MoeLiteForCausalLM",
    .defaults = GLM4_MOE_LITE_DEFAULTS,
    .rules = DEEPSEEK_V3_RULES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    DEEPSEEK_V3_LAYERS,
};

static const struct setting_rule MISTRAL4_RULES[] = {V3_RULES, {"scoring_func", {"softmax"}}, {0}};

static const struct family_setting MISTRAL4_DEFAULTS[] = {
    V3_DEFAULTS,
    {"vocab_size", "131072"},
    {"hidden_size", "4096"},
    {"intermediate_size", "12288"},
    {"num_hidden_layers", "36"},
    {"num_attention_heads", "32"},
    {"max_position_embeddings", "1048576"},
    {"pad_token_id", "11"},
    {"kv_lora_rank", "256"},
    {"q_lora_rank", "1024"},
    {"qk_nope_head_dim", "64"},
    {"num_experts", "128", "n_routed_experts"},
    {"num_experts_per_tok", "4"},
    {"first_k_dense_replace", "0"},
    {"routed_scaling_factor", "1"},
    {"n_group", "1"},
    {"topk_group", "1"},
    {"num_nextn_predict_layers", "0"},
    {"scoring_func", "softmax", .is_constant = true},
    {"partial_rope", "true", .is_constant = true},
    {"scales_queries", "true", .is_constant = true},
    {"rope_parameters", "{\"type\": \"yarn\", \"factor\": 128, \"original_max_position_embeddings\": 8192, "
                        "\"mscale\": 1, \"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}"},
    {0},
};

const struct family FAMILY_MISTRAL4 = {
    .model_type = "mistral4",
    .generator = "Mistral4ForCausalLM",
    .classifier = "Mistral4ForSequenceClassification",
    .defaults = MISTRAL4_DEFAULTS,
    .rules = MISTRAL4_RULES,
    .experts = &QWEN3_EXPERTS,
    DEEPSEEK_V3_LAYERS,
};

/* ---- With an indexer: DeepSeek sparse attention (DSA). ---- */

static const struct layer_type DSA_TYPES[] = {
    {"indexed_attention", MIXER_MLA}, {"deepseek_sparse_attention", MIXER_MLA}, {0}};

/* transformers ignores indexer_rope_interleave and other engines do not, so only its own way is certain. */
static const struct setting_rule DEEPSEEK_V32_RULES[] = {V3_RULES,
                                                         {"scoring_func", {"sigmoid"}},
                                                         {"mlp_bias", {"false"}},
                                                         {"indexer_rope_interleave", {"false"}},
                                                         {0}};

static const struct family_setting DEEPSEEK_V32_DEFAULTS[] = {
    V3_DEFAULTS,
    INDEXER_DEFAULTS,
    {"index_n_heads", "64"},
    {"max_position_embeddings", "163840"},
    {"mlp_layer_types", "null"},
    {0},
};

const struct family FAMILY_DEEPSEEK_V32 = {
    .model_type = "deepseek_v32",
    .generator = "DeepseekV32ForCausalLM",
    .defaults = DEEPSEEK_V32_DEFAULTS,
    .rules = DEEPSEEK_V32_RULES,
    .experts = &DEEPSEEK_V3_EXPERTS,
    .layer_types = DSA_TYPES,
    DEEPSEEK_V3_LAYERS,
};

static const struct setting_rule GLM_MOE_DSA_RULES[] = {V3_RULES,
                                                        {"scoring_func", {"sigmoid"}},
                                                        {"mlp_bias", {"false"}},
                                                        {"indexer_rope_interleave", {"true"}},
                                                        {0}};

static const struct family_setting GLM_MOE_DSA_DEFAULTS[] = {
    GLM_DEFAULTS,
    INDEXER_DEFAULTS,
    {"hidden_size", "6144"},
    {"intermediate_size", "12288"},
    {"num_hidden_layers", "78"},
    {"num_attention_heads", "64"},
    {"q_lora_rank", "2048"},
    {"index_n_heads", "32"},
    {"indexer_rope_interleave", "true", .is_constant = true},
    {"indexer_types", "null"},
    {"index_topk_pattern", "null"},
    {"index_topk_freq", "1"},
    {"index_skip_topk_offset", "2"},
    {0},
};

const struct family FAMILY_GLM_MOE_DSA = {
    .model_type = "glm_moe_dsa",
    .generator = "GlmMoeDsaForCausalLM",
    .defaults = GLM_MOE_DSA_DEFAULTS,
    .rules = GLM_MOE_DSA_RULES,
    .skipped = {"*.indexer.*"}, /* of a layer that shares */
    .experts = &DEEPSEEK_V3_EXPERTS,
    .layer_types = DSA_TYPES,
    DEEPSEEK_V3_LAYERS,
};
