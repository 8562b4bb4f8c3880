/* Unicode's composed normal forms, NFC and NFKC. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/piece.h"

/* A bit for each code point that a normal form may change or join to another; for the caller to free. */
uint8_t *nfc_new_bitmap(void);

/* The length of the first segment of `piece` that can be normalized without regard to what follows. */
size_t nfc_segment_length(const uint8_t *bitmap, struct piece piece);

/* Appends the normal form of one such segment: NFKC with `compatibility`, else NFC. */
void nfc_append_segment(struct buffer *out, const uint8_t *bitmap, struct piece segment, bool compatibility);
