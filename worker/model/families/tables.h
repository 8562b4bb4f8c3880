/* The families, and what several of them share. */
#pragma once

#include "model/families/family.h"

extern const struct family FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_PHI3;
extern const struct family FAMILY_GEMMA3_TEXT;
extern const struct family FAMILY_OPT, FAMILY_GPT2;
extern const struct family FAMILY_MIXTRAL, FAMILY_QWEN3_MOE, FAMILY_DEEPSEEK_V2, FAMILY_DEEPSEEK_V3;

extern const struct family_names LLAMA_NAMES, QWEN3_NAMES;
extern const struct setting_rule LLAMA_RULES[];

/* The names that every descendant of Llama has kept. */
#define USUAL_NAMES                                                                                          \
    .embeddings = "embed_tokens", .final_norm = "norm", .layers = "layers",                                  \
    .attention_norm = "input_layernorm", .output = "self_attn.o_proj", .down = "mlp.down_proj"
