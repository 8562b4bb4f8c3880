/* tiktoken.model, which is all that Kimi publishes: on each line a token's bytes in base64, and its rank. */
#pragma once

#include "tokenizer/tokenizer_json.h"

/* As tokenizer_json_read_vocabulary and tokenizer_json_read_merges do together. */
bool tiktoken_read(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary, const struct buffer *text,
                   struct error *error);
