/* A small Llama, Gemma 3 or Qwen3.5 checkpoint with seeded random weights, in a temporary folder. Any failure
 * aborts.
 *
 * Its tokenizer is byte-level BPE: three special tokens, then the 256 bytes in order, then a few merges that
 * spell "water", "at", "ter", "the" and " the". Its chat template is ChatML, and <|im_end|> ends an answer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tests/support/folder.h"

enum {
    TINY_END_OF_TEXT = 0, /* <|endoftext|> */
    TINY_TURN_START = 1,  /* <|im_start|> */
    TINY_TURN_END = 2,    /* <|im_end|> */
    TINY_FIRST_BYTE = 3,  /* byte b is token TINY_FIRST_BYTE + b */
    TINY_FIRST_MERGE = TINY_FIRST_BYTE + 256,
    TINY_TOKENIZER_SIZE = TINY_FIRST_MERGE + 8,
};

/* A size left at 0 takes the default beside it. */
struct tiny_model {
    uint64_t seed;
    int vocabulary_size;   /* TINY_TOKENIZER_SIZE */
    int hidden_size;       /* 64 */
    int intermediate_size; /* 96 */
    int layers;            /* 2 */
    int query_heads;       /* 4 */
    int kv_heads;          /* 2 */
    int head_size;         /* 16 */
    int context_length;    /* 1024 */
    int shards;            /* 1 */
    int window;            /* unless 0, it is a Gemma 3, in which only every third layer is full */
    bool recurrent;        /* it is a Qwen3.5, in which only every second layer has attention */
    bool tied_embeddings;
    bool attention_bias;
};

/* Returns a new folder, for folder_remove. */
char *tiny_model_write(const struct tiny_model *tiny);

/* Whether this process has a file of the folder mapped. */
bool tiny_model_is_mapped(const char *directory);
