/* The families, and what several of them share. */
#pragma once

#include "model/families/family.h"

extern const struct family FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_PHI3;
extern const struct family FAMILY_GEMMA3_TEXT, FAMILY_GEMMA4_TEXT, FAMILY_GEMMA4_UNIFIED_TEXT;
extern const struct family FAMILY_MUSE_GLIMMER_TEXT, FAMILY_MINISTRAL3;
extern const struct family FAMILY_GRANITE, FAMILY_GRANITE_HYBRID, FAMILY_SMOLLM3, FAMILY_OLMO3;
extern const struct family FAMILY_QWEN3_VL, FAMILY_QWEN3_VL_MOE;

extern const struct family FAMILY_OPT, FAMILY_GPT2;
extern const struct family FAMILY_QWEN3_5_TEXT, FAMILY_QWEN3_5_MOE_TEXT, FAMILY_QWEN3_NEXT;
extern const struct family FAMILY_NEMOTRON_H, FAMILY_LFM2, FAMILY_LFM2_MOE;
extern const struct family FAMILY_MIXTRAL, FAMILY_QWEN3_MOE;
extern const struct family FAMILY_GPT_OSS, FAMILY_GLM4_MOE, FAMILY_MINIMAX_M2, FAMILY_GRANITE_MOE;
extern const struct family FAMILY_DEEPSEEK_V2, FAMILY_DEEPSEEK_V3, FAMILY_KIMI_K2, FAMILY_GLM4_MOE_LITE;
extern const struct family FAMILY_MISTRAL4, FAMILY_DEEPSEEK_V32, FAMILY_GLM_MOE_DSA;
extern const struct family FAMILY_DEEPSEEK_V4, FAMILY_QWEN4, FAMILY_QWEN4_MOE, FAMILY_QWEN4_EXP;

extern const struct family_names LLAMA_NAMES, QWEN3_NAMES;
extern const struct setting_rule LLAMA_RULES[];

/* Of Gated DeltaNet and gated attention, from Qwen3-Next on. */
/* clang-format off */
#define QWEN_HYBRID_DEFAULTS \
    {"num_attention_heads", "16"}, \
    {"head_dim", "256"}, \
    {"max_position_embeddings", "32768"}, \
    {"attention_bias", "false"}, \
    {"attn_output_gate", "true", .is_constant = true}, \
    {"partial_rope", "true", .is_constant = true}, \
    {"partial_rotary_factor", "0.25"}, \
    {"layer_types", "null"}, \
    {"full_attention_interval", "4"}, \
    {"linear_conv_kernel_dim", "4"}, \
    {"linear_key_head_dim", "128"}, \
    {"linear_value_head_dim", "128"}, \
    {"linear_num_key_heads", "16"}, \
    {"linear_num_value_heads", "32"}
/* clang-format on */

/* The names that every descendant of Llama has kept. */
#define USUAL_NAMES                                                                                          \
    .embeddings = "embed_tokens", .final_norm = "norm", .layers = "layers",                                  \
    .attention_norm = "input_layernorm", .output = "self_attn.o_proj", .down = "mlp.down_proj"

/* Those of a layer that norms the input and the result of both its parts. */
#define SANDWICH_NAMES                                                                                       \
    USUAL_NAMES, .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},                        \
                 .after_attention_norm = "post_attention_layernorm",                                         \
                 .mlp_norm = "pre_feedforward_layernorm", .up = {"mlp.gate_proj", "mlp.up_proj"},            \
                 .after_mlp_norm = "post_feedforward_layernorm"
