/* GPT-2's byte-level BPE writes each byte as one printable character: a space is U+0120, for example. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/piece.h"

void byte_level_spell(struct buffer *out, const char *bytes, size_t length);

/* Appends the bytes that `spelling` stands for; or the spelling itself, if it has other characters. */
void byte_level_read(struct buffer *out, struct piece spelling);
