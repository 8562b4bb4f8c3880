/* A block's hash names its tokens, all the tokens before them, the weights and the salt. Equal hashes mean
 * equal keys and values, on any worker. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/tokens.h"

/* What stands as the parent of a sequence's first block. */
struct digest block_hash_root(const struct digest *model_fingerprint, const struct buffer *cache_salt);

struct digest block_hash(const struct digest *parent, const int32_t *tokens, int block_size);

/* The hashes of a prompt's whole blocks. */
struct block_hashes {
    struct digest root;
    struct digest *items; /* [count] to be freed; never NULL once computed */
    int count;
};

struct block_hashes block_hashes_compute(const struct digest *model_fingerprint,
                                         const struct buffer *cache_salt, const struct tokens *tokens,
                                         int block_size);
