/* How spellings turn back into bytes: the decoders of tokenizer.json, folded into settings that can be
 * applied to one token at a time. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "tokenizer/piece.h"

/* Decoders may come in this order, each stage at most once. */
enum decoder_stage {
    DECODER_NONE, /* with no decoder at all, tokens are joined by spaces */
    DECODER_REPLACE,
    DECODER_BYTES,
    DECODER_FUSE,
    DECODER_STRIP,
};

struct decoder {
    enum decoder_stage last_stage;
    const char *replaced; /* or NULL */
    const char *replacement;
    bool drops_replaced_in_first_token;
    bool byte_level;
    bool byte_fallback;
    char stripped; /* up to `strip_count` of it go from the start of the text */
    int strip_count;
};

/* Fills a zeroed `decoder`, which borrows from `settings`. */
bool decoder_read(struct decoder *decoder, json_t *settings, struct error *error);

/* Whether the spelling is one such as <0x0A>, and stands for that byte. */
bool decoder_is_fallback_byte(const struct decoder *decoder, struct piece spelling);

/* Appends one token's bytes. Stripping is left to the caller, since it spans tokens. */
void decoder_append(const struct decoder *decoder, struct buffer *out, struct piece spelling, bool is_first);
