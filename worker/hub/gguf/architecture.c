#include "hub/gguf/architecture.h"

#include <stdio.h>

#include "base/memory.h"
#include "hub/gguf/gguf_config.h"

/* A table that is written where it is used. */
#define KEYS(...) ((const struct gguf_key[]){__VA_ARGS__, {0}})
#define NAMES(...) ((const struct gguf_name[]){__VA_ARGS__, {0}})
#define LAYER_TYPES(...) ((const struct gguf_layer_type[]){__VA_ARGS__, {0}})

/* ---- Keys. ---- */

static const struct gguf_key COMMON_KEYS[] = {
    {"block_count"},
    {"nextn_predict_layers", "num_nextn_predict_layers"},
    {"vocab_size"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.value_length"}, /* another than the keys' shows in the tensors' shapes */
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.causal", "is_causal"},
    {"rope.dimension_count"},
    {"rope.dimension_sections"}, /* they differ only for images */
    {"rope.freq_base", "rope_theta"},
    {"rope.scaling.finetuned"},
    {"rope.scaling.type", "rope_scaling.rope_type"},
    {"rope.scaling.factor", "rope_scaling.factor"},
    {"rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "rope_scaling.attention_factor"},
    {"rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow"},
    {"n_deepstack_layers"},
    {0},
};

static const struct gguf_key LLAMA_KEYS[] = {
    {"rope.scaling.yarn_log_multiplier", "rope_scaling.mscale_all_dim"},
    {"expert_count"}, /* some dense models have these, as 0 */
    {"expert_used_count"},
    {0},
};

static const struct gguf_key WINDOW_KEYS[] = {
    {"attention.sliding_window", "sliding_window"},
    {"attention.sliding_window_pattern"},
    {0},
};

static const struct gguf_key GEMMA_KEYS[] = {
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {0},
};

static const struct gguf_key MOE_KEYS[] = {
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"expert_gating_func"}, /* each architecture has one */
    {"leading_dense_block_count", "first_k_dense_replace"},
    {0},
};

static const struct gguf_key DELTANET_KEYS[] = {
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"ssm.inner_size"},
    {"full_attention_interval"},
    {"attention.recurrent_layers"},
    {0},
};

static const struct gguf_key GRANITE_KEYS[] = {
    {"attention.scale", "attention_multiplier"},
    {"embedding_scale", "embedding_multiplier"},
    {"residual_scale", "residual_multiplier"},
    {"logit_scale", "logits_scaling"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_shared_feed_forward_length", "shared_intermediate_size"},
    {"ssm.conv_kernel", "mamba_d_conv"},
    {"ssm.state_size", "mamba_d_state"},
    {"ssm.group_count", "mamba_n_groups"},
    {"ssm.time_step_rank", "mamba_n_heads"},
    {"ssm.inner_size"},
    {0},
};

static const struct gguf_key NEMOTRON_KEYS[] = {
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.layer_norm_rms_epsilon", "layer_norm_epsilon"},
    {"expert_count", "n_routed_experts"},
    {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
    {"moe_latent_size", "moe_latent_size"},
    {"ssm.conv_kernel", "conv_kernel"},
    {"ssm.state_size", "ssm_state_size"},
    {"ssm.group_count", "n_groups"},
    {"ssm.time_step_rank", "mamba_num_heads"},
    {"ssm.inner_size"},
    {0},
};

static const struct gguf_key LFM2_KEYS[] = {
    {"attention.layer_norm_rms_epsilon", "norm_eps"},
    {"shortconv.l_cache", "conv_L_cache"},
    {"leading_dense_block_count", "num_dense_layers"},
    {0},
};

static const struct gguf_key GEMMA4_KEYS[] = {
    {"feed_forward_length"},
    {"attention.head_count_kv"},
    {"attention.key_length", "global_head_dim"},
    {"attention.key_length_swa", "head_dim"},
    {"attention.value_length_swa"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"rope.dimension_count_swa"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"expert_used_count", "top_k_experts"},
    {0},
};

static const struct gguf_key DEEPSEEK_KEYS[] = {
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.key_length_mla"},
    {"attention.value_length_mla"},
    {"rope.scaling.yarn_log_multiplier"},
    {"expert_count", "n_routed_experts"},
    {0},
};

static const struct gguf_key INDEXER_KEYS[] = {
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.top_k", "index_topk"},
    {0},
};

static const struct gguf_key LOCAL_EXPERT_KEYS[] = {{"expert_count", "num_local_experts"}, {0}};

/* ---- Tensors. ---- */

static const struct gguf_name COMMON_NAMES[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"rope_freqs", .change = GGUF_DROPPED},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {0},
};

static const struct gguf_name INTERLEAVED_NAMES[] = {
    {"attn_q", "self_attn.q_proj", GGUF_INTERLEAVED},
    {"attn_k", "self_attn.k_proj", GGUF_INTERLEAVED},
    {0},
};

#define EXPERTS(router, experts)                                                                             \
    {"ffn_gate_inp", router}, {"ffn_gate_exps", experts ".gate_proj"}, {"ffn_up_exps", experts ".up_proj"},  \
        {"ffn_gate_up_exps", experts ".gate_up_proj"}, {                                                     \
        "ffn_down_exps", experts ".down_proj"                                                                \
    }

#define SHARED_EXPERT(module)                                                                                \
    {"ffn_gate_shexp", module ".gate_proj"}, {"ffn_up_shexp", module ".up_proj"}, {                          \
        "ffn_down_shexp", module ".down_proj"                                                                \
    }

#define RECURRENT(module)                                                                                    \
    {"ssm_conv1d.weight", module ".conv1d.weight", GGUF_SQUEEZED}, {"ssm_conv1d", module ".conv1d"},         \
        {"ssm_dt.bias", module ".dt_bias"}, {"ssm_a", module ".A_log", GGUF_NEGATED_EXP},                    \
        {"ssm_d", module ".D", GGUF_FLATTENED}, {"ssm_norm", module ".norm", GGUF_FLATTENED}, {              \
        "ssm_out", module ".out_proj"                                                                        \
    }

static const struct gguf_name MOE_NAMES[] = {
    EXPERTS("mlp.gate", "mlp.experts"),
    SHARED_EXPERT("mlp.shared_experts"),
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {0},
};

static const struct gguf_name MIXTRAL_NAMES[] = {
    EXPERTS("block_sparse_moe.gate", "block_sparse_moe.experts"),
    {"exp_probs_b.bias", "block_sparse_moe.e_score_correction_bias"},
    {0},
};

/* Of the families whose norms add one to their scale. */
static const struct gguf_name CENTRED_NAMES[] = {
    {"output_norm", "model.norm", GGUF_PLUS_ONE},
    {"attn_norm", "input_layernorm", GGUF_PLUS_ONE},
    {"attn_q_norm", "self_attn.q_norm", GGUF_PLUS_ONE},
    {"attn_k_norm", "self_attn.k_norm", GGUF_PLUS_ONE},
    {"post_attention_norm", "post_attention_layernorm", GGUF_PLUS_ONE},
    {"ffn_norm", "pre_feedforward_layernorm", GGUF_PLUS_ONE},
    {"post_ffw_norm", "post_feedforward_layernorm", GGUF_PLUS_ONE},
    {0},
};

static const struct gguf_name DELTANET_NAMES[] = {
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_ba", "linear_attn.in_proj_", GGUF_BETA_ALPHA},
    {"ssm_beta", "linear_attn.in_proj_b"},
    RECURRENT("linear_attn"),
    SHARED_EXPERT("mlp.shared_expert"),
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", GGUF_SQUEEZED},
    {0},
};

static const struct gguf_name GEMMA4_NAMES[] = {
    {"per_layer_token_embd", "model.embed_tokens_per_layer"},
    {"per_layer_model_proj", "model.per_layer_model_projection"},
    {"per_layer_proj_norm", "model.per_layer_projection_norm"},
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"layer_output_scale.weight", "layer_scalar"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    EXPERTS("router.proj", "experts"),
    {0},
};

static const struct gguf_name GRANITE_NAMES[] = {
    {"ssm_in", "mamba.in_proj"},
    RECURRENT("mamba"),
    EXPERTS("block_sparse_moe.router", "block_sparse_moe.experts"),
    {"ffn_gate_shexp", "shared_mlp.input_linear.gate"},
    {"ffn_up_shexp", "shared_mlp.input_linear.up"},
    {"ffn_down_shexp", "shared_mlp.output_linear"},
    {"ffn_gate", "shared_mlp.input_linear.gate"},
    {"ffn_up", "shared_mlp.input_linear.up"},
    {"ffn_down", "shared_mlp.output_linear"},
    {0},
};

static const struct gguf_name NEMOTRON_NAMES[] = {
    {"token_embd", "backbone.embeddings"},
    {"output_norm", "backbone.norm_f"},
    {"attn_norm", "norm"},
    {"attn_q", "mixer.q_proj"},
    {"attn_k", "mixer.k_proj"},
    {"attn_v", "mixer.v_proj"},
    {"attn_output", "mixer.o_proj"},
    {"ffn_up", "mixer.up_proj"},
    {"ffn_down", "mixer.down_proj"},
    {"ffn_latent_down", "mixer.fc1_latent_proj"},
    {"ffn_latent_up", "mixer.fc2_latent_proj"},
    {"exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
    {"ssm_in", "mixer.in_proj"},
    RECURRENT("mixer"),
    EXPERTS("mixer.gate", "mixer.experts"),
    SHARED_EXPERT("mixer.shared_experts"),
    {0},
};

static const struct gguf_name LFM2_NAMES[] = {
    {"token_embd_norm", "model.embedding_norm"},
    {"attn_norm", "operator_norm"},
    {"attn_q_norm", "self_attn.q_layernorm"},
    {"attn_k_norm", "self_attn.k_layernorm"},
    {"attn_output", "self_attn.out_proj"},
    {"shortconv.conv.weight", "conv.conv.weight", GGUF_SQUEEZED},
    {"shortconv.in_proj", "conv.in_proj"},
    {"shortconv.out_proj", "conv.out_proj"},
    {"ffn_norm", "ffn_norm"},
    {"ffn_gate", "feed_forward.w1"},
    {"ffn_up", "feed_forward.w3"},
    {"ffn_down", "feed_forward.w2"},
    {"exp_probs_b.bias", "feed_forward.expert_bias"},
    EXPERTS("feed_forward.gate", "feed_forward.experts"),
    {0},
};

static const struct gguf_name MLA_NAMES[] = {
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.kv_b_proj", GGUF_KEY_HEADS},
    {"attn_v_b", .change = GGUF_DROPPED},
    {"indexer.attn_q_b", "self_attn.indexer.wq_b"},
    {"indexer.attn_k", "self_attn.indexer.wk"},
    {"indexer.k_norm", "self_attn.indexer.k_norm"},
    {"indexer.proj", "self_attn.indexer.weights_proj"},
    {0},
};

/* ---- The architectures. ---- */

#define DELTANET                                                                                             \
    {DELTANET_KEYS, MOE_KEYS}, {DELTANET_NAMES, CENTRED_NAMES, MOE_NAMES},                                   \
        LAYER_TYPES({"ssm_a", "linear_attention"}, {"attn_q.weight", "full_attention"}),                     \
        .derive = gguf_derive_deltanet
#define TILED_HEADS "{\"linear_value_heads_tiled\": true}"
#define YARN_GAIN "{\"rope_scaling\": {\"mscale\": 1}}"
#define MLA_SETTINGS "\"q_lora_rank\": null, \"norm_topk_prob\": false, \"n_group\": 1, \"topk_group\": 1"
#define NEMOTRON                                                                                             \
    {NEMOTRON_KEYS, MOE_KEYS}, {NEMOTRON_NAMES},                                                             \
        LAYER_TYPES({"ssm_a", "mamba"}, {"attn_q.weight", "attention"}, {"ffn_gate_inp.weight", "moe"},      \
                    {"ffn_up.weight", "mlp"}),                                                               \
        .derive = gguf_derive_nemotron, .layers = "backbone.layers"
#define LFM2                                                                                                 \
    {LFM2_KEYS, MOE_KEYS}, {LFM2_NAMES},                                                                     \
        LAYER_TYPES({"shortconv.conv.weight", "conv"}, {"attn_q.weight", "full_attention"}),                 \
        "{\"block_auto_adjust_ff_dim\": false}"
#define GRANITE_HYBRID                                                                                       \
    {GRANITE_KEYS}, {INTERLEAVED_NAMES, GRANITE_NAMES},                                                      \
        LAYER_TYPES({"ssm_a", "mamba"}, {"attn_q.weight", "attention"}),                                     \
        "{\"num_local_experts\": 0, \"shared_intermediate_size\": 0}", gguf_derive_granite

static const struct gguf_architecture ARCHITECTURES[] = {
    {"llama",
     "mixtral",
     {LOCAL_EXPERT_KEYS, MOE_KEYS},
     {INTERLEAVED_NAMES, MIXTRAL_NAMES},
     .has_experts = true},
    {"llama", "llama", {LLAMA_KEYS}, {INTERLEAVED_NAMES}, .settings = YARN_GAIN},
    {"smollm3", "smollm3", {0}, {INTERLEAVED_NAMES}},
    {"mistral3",
     "ministral3",
     {KEYS({"attention.temperature_scale", "rope_scaling.llama_4_scaling_beta"}), LLAMA_KEYS},
     {INTERLEAVED_NAMES},
     .settings = YARN_GAIN},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen3vl", "qwen3"},
    {"qwen3moe", "qwen3_moe", {MOE_KEYS}, {MOE_NAMES}, .settings = "{\"norm_topk_prob\": true}"},
    {"qwen3vlmoe", "qwen3_moe", {MOE_KEYS}, {MOE_NAMES}, .settings = "{\"norm_topk_prob\": true}"},
    {"qwen35", "qwen3_5_text", DELTANET, .settings = TILED_HEADS},
    {"qwen35moe", "qwen3_5_moe_text", DELTANET, .settings = TILED_HEADS},
    {"qwen3next", "qwen3_5_moe_text", DELTANET},
    {"gemma3", "gemma3_text", {GEMMA_KEYS, WINDOW_KEYS}, {CENTRED_NAMES}, .derive = gguf_derive_gemma3},
    {"gemma4",
     "gemma4_text",
     {GEMMA4_KEYS, GEMMA_KEYS, WINDOW_KEYS, MOE_KEYS},
     {GEMMA4_NAMES},
     .derive = gguf_derive_gemma4},
    {"gpt-oss",
     "gpt_oss",
     {LOCAL_EXPERT_KEYS, WINDOW_KEYS, MOE_KEYS},
     {NAMES({"attn_sinks.weight", "self_attn.sinks"}, EXPERTS("mlp.router", "mlp.experts"))},
     .settings = "{\"rope_scaling\": {\"truncate\": false}}"},
    {"glm4moe",
     "glm4_moe",
     {KEYS({"expert_count", "n_routed_experts"}), MOE_KEYS},
     {MOE_NAMES},
     .derive = gguf_derive_glm4},
    {"deepseek2",
     "deepseek_v3",
     {DEEPSEEK_KEYS, MOE_KEYS},
     {MLA_NAMES, MOE_NAMES},
     .settings = "{" MLA_SETTINGS "}",
     .derive = gguf_derive_deepseek},
    {"deepseek32",
     "deepseek_v32",
     {INDEXER_KEYS, DEEPSEEK_KEYS, MOE_KEYS},
     {MLA_NAMES, MOE_NAMES},
     .settings = "{" MLA_SETTINGS "}",
     .derive = gguf_derive_mla},
    {"glm-dsa",
     "glm_moe_dsa",
     {KEYS({"attention.indexer.types"}), INDEXER_KEYS, DEEPSEEK_KEYS, MOE_KEYS},
     {MLA_NAMES, MOE_NAMES},
     .settings = "{" MLA_SETTINGS "}",
     .derive = gguf_derive_glm5},
    {"mistral4",
     "mistral4",
     {DEEPSEEK_KEYS, MOE_KEYS},
     {MLA_NAMES, MOE_NAMES},
     .settings = "{" MLA_SETTINGS ", \"rope_scaling\": {\"llama_4_scaling_beta\": 0.1}}",
     .derive = gguf_derive_mla},
    {"minimax-m2", "minimax_m2", {LOCAL_EXPERT_KEYS, MOE_KEYS}, {MIXTRAL_NAMES}},
    {"muse-glimmer",
     "muse_glimmer_text",
     {KEYS({"logit_scale", "output_multiplier"}, {"final_logit_softcapping", "final_logit_softcapping"}),
      WINDOW_KEYS},
     {NAMES({"output_norm", "model.norm"}, {"attn_gate", "self_attn.gate_proj"},
            {"attn_q_norm", .change = GGUF_DROPPED}, {"attn_k_norm", .change = GGUF_DROPPED}),
      INTERLEAVED_NAMES, CENTRED_NAMES},
     .derive = gguf_derive_muse},
    {"nemotron_h", "nemotron_h", NEMOTRON},
    {"nemotron_h_moe", "nemotron_h", NEMOTRON},
    {"granite", "granite", {GRANITE_KEYS}, {INTERLEAVED_NAMES}, .derive = gguf_derive_granite},
    {"granitemoe", "granitemoehybrid", GRANITE_HYBRID},
    {"granitehybrid", "granitemoehybrid", GRANITE_HYBRID},
    {"lfm2", "lfm2", LFM2},
    {"lfm2moe", "lfm2_moe", LFM2},
    {"olmo2", "olmo3", {KEYS({"rope.freq_base_swa"}), WINDOW_KEYS}, .derive = gguf_derive_olmo},
    {"phi3",
     "phi3",
     {KEYS({"rope.scaling.original_context_length", "original_max_position_embeddings"},
           {"rope.scaling.attn_factor", "rope_scaling.attention_factor"},
           {"attention.sliding_window", "sliding_window"})},
     {NAMES({"attn_qkv", "self_attn.qkv_proj"}, {"ffn_up", "mlp.gate_up_proj"},
            {"rope_factors_long", .change = GGUF_DROPPED}, {"rope_factors_short", .change = GGUF_DROPPED})},
     .derive = gguf_derive_phi3},
};

const struct gguf_architecture *gguf_architecture_find(const struct gguf_header *header,
                                                       struct error *error) {
    const char *kind = json_string_value(json_object_get(header->metadata, "general.type"));
    if (kind && strcmp(kind, "model") != 0) {
        error_set(error, ERROR_SETUP, "its general.type is \"%.40s\"; give the file of a language model",
                  kind);
        return NULL;
    }
    const char *name = json_string_value(json_object_get(header->metadata, "general.architecture"));
    char key[GGUF_NAME_SIZE];
    snprintf(key, sizeof key, "%s.expert_count", name ? name : "");
    bool has_experts = json_integer_value(json_object_get(header->metadata, key)) > 0;
    for (size_t i = 0; name && i < COUNT_OF(ARCHITECTURES); i++) {
        if (strcmp(ARCHITECTURES[i].name, name) == 0 && (has_experts || !ARCHITECTURES[i].has_experts)) {
            return &ARCHITECTURES[i];
        }
    }
    error_set(error, ERROR_SETUP, "the architecture \"%.40s\" is not supported in GGUF; see docs/gguf.md",
              name ? name : "");
    return NULL;
}

const struct gguf_key *gguf_architecture_key(const struct gguf_architecture *architecture, const char *key) {
    for (int table = 0; table <= GGUF_MAX_TABLES; table++) {
        const struct gguf_key *row = table < GGUF_MAX_TABLES ? architecture->keys[table] : COMMON_KEYS;
        for (; row && row->key; row++) {
            if (strcmp(row->key, key) == 0) {
                return row;
            }
        }
    }
    return NULL;
}

const struct gguf_name *gguf_architecture_name(const struct gguf_architecture *architecture,
                                               const char *name) {
    for (int table = 0; table <= GGUF_MAX_TABLES; table++) {
        const struct gguf_name *row = table < GGUF_MAX_TABLES ? architecture->names[table] : COMMON_NAMES;
        for (; row && row->gguf; row++) {
            size_t length = strlen(row->gguf);
            const char *ending = strncmp(row->gguf, name, length) == 0 ? name + length : NULL;
            if (ending && (!*ending || strcmp(ending, ".weight") == 0 || strcmp(ending, ".bias") == 0)) {
                return row;
            }
        }
    }
    return NULL;
}
