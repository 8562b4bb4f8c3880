/* A block's hash names its tokens, all the tokens before them, the weights, the adapter and the salt.
 * Equal hashes mean equal keys and values, on any worker. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/tokens.h"

/* What a block is cached under. A snapshot's blocks count as groups after the last cache group. */
struct block_key {
    struct digest hash;
    int32_t group;
};

/* What stands as the parent of a sequence's first block. `adapter` is a digest of its content, or NULL. */
struct digest block_hash_root(const struct digest *model_fingerprint, const struct digest *adapter,
                              const struct buffer *cache_salt);

struct digest block_hash(const struct digest *parent, const int32_t *tokens, int block_size);

/* The hashes of a prompt's whole blocks. */
struct block_hashes {
    struct digest root;
    struct digest *items; /* [count] to be freed; never NULL once computed */
    int count;
    const char *adapter; /* its name, for events; borrowed from the model, or NULL */
    struct buffer salt;  /* for events too; borrowed from the job */
};

struct block_hashes block_hashes_compute(const struct digest *root, const char *adapter,
                                         const struct tokens *tokens, int block_size);
