/* What a checkpoint says of its tokenizer outside tokenizer.json, gathered as transformers does it. */
#pragma once

#include "hub/checkpoint_source.h"

/* Those of transformers' tokenizer classes that bring rules of their own. */
enum tokenizer_class {
    CLASS_PLAIN,
    CLASS_GEMMA,
    CLASS_GPT2,
    CLASS_LLAMA,
    CLASS_QWEN2,
    CLASS_QWEN3_5,
    CLASS_TIKTOKEN, /* Kimi's own */
    CLASS_COUNT
};

struct tokenizer_config {
    enum tokenizer_class class;
    json_t *config;       /* tokenizer_config.json, with special_tokens_map.json merged in */
    json_t *named_tokens; /* by names such as "bos_token": objects with a string "content", and maybe flags */
};

/* Fills a zeroed `tokenizer_config`, which the caller frees, on failure too. Every file is optional. */
bool tokenizer_config_read(struct tokenizer_config *tokenizer_config, const struct checkpoint_source *source,
                           struct error *error);
void tokenizer_config_free(struct tokenizer_config *tokenizer_config);

/* For the tokenizer's documents: tokenizer_config.json often gives a model_max_length of 31 digits. */
#define TOKENIZER_JSON_FLAGS JSON_DECODE_INT_AS_REAL

/* A token is given as its spelling, or as an object. Returns a new object, or NULL for anything else. */
json_t *tokenizer_config_token(json_t *given);
