/* tiktoken.model, which is all that Kimi publishes: on each line a token's bytes in base64, and its rank. */
#pragma once

#include "tokenizer/tokenizer_json.h"

/* As tokenizer_json_read_vocabulary and tokenizer_json_read_merges do together. */
bool tiktoken_read(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                   const struct buffer *text, struct error *error);

/* The special tokens' ids have gaps, which numbering them as they come would close. `decoder` is
 * tokenizer_config.json's added_tokens_decoder. */
void tiktoken_add_special(struct vocabulary *vocabulary, json_t *decoder);
