/* Unicode's composed normal forms, NFC and NFKC. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/piece.h"

/* The length of the first stretch of `piece` that can be normalized without regard to what follows. */
size_t compose_stretch_length(struct piece piece);

/* Appends the normal form of one such stretch: NFKC with `compatibility`, else NFC. */
void compose_stretch(struct buffer *out, struct piece stretch, bool compatibility);
