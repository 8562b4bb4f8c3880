/* A GGUF file's tokenizer and defaults, as the documents that transformers would have saved. */
#pragma once

#include "base/buffer.h"
#include "hub/gguf/header.h"

/* Refuses, by name, a tokenizer that is not implemented. The others below need this to have passed. */
bool gguf_tokenizer_check(const struct gguf_header *header, struct error *error);

/* Appends the text of tokenizer.json. */
void gguf_tokenizer_write(struct buffer *out, const struct gguf_header *header);

/* Each returns a new object. */
json_t *gguf_tokenizer_config(const struct gguf_header *header);
json_t *gguf_generation_config(const struct gguf_header *header);
