/* A tokenizer whose first 256 tokens are the bytes. Any failure aborts. */
#pragma once

#include "tokenizer/tokenizer.h"

enum {
    BYTE_TOKENIZER_WORD = 256, /* "ab" */
    BYTE_TOKENIZER_SPECIAL,    /* "[CALL]" */
    BYTE_TOKENIZER_SIZE
};

struct tokenizer *byte_tokenizer_new(void);
