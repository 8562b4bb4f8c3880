/* Unicode's composed normal forms, NFC and NFKC. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/piece.h"

/* A bit for each code point that a normal form may change or join to another; for the caller to free. */
uint8_t *compose_new_bitmap(void);

/* The length of the first stretch of `piece` that can be normalized without regard to what follows. */
size_t compose_stretch_length(const uint8_t *bitmap, struct piece piece);

/* Appends the normal form of one such stretch: NFKC with `compatibility`, else NFC. */
void compose_stretch(struct buffer *out, const uint8_t *bitmap, struct piece stretch, bool compatibility);
