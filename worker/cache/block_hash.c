#include "cache/block_hash.h"

#include "base/memory.h"

static struct digest hash_link(const char *digest_tag, const struct digest *digest, const char *data_tag,
                               const void *data, size_t size) {
    struct digester *digester = digester_new();
    digester_add_field(digester, digest_tag, digest->bytes, sizeof digest->bytes);
    digester_add_field(digester, data_tag, data, size);
    struct digest hash = digester_finish(digester);
    digester_free(digester);
    return hash;
}

struct digest block_hash_root(const struct digest *model_fingerprint, const struct buffer *cache_salt) {
    return hash_link("model", model_fingerprint, "cache_salt", buffer_text(cache_salt), cache_salt->length);
}

struct digest block_hash(const struct digest *parent, const int32_t *tokens, int block_size) {
    return hash_link("parent", parent, "tokens", tokens, block_size * sizeof *tokens);
}

struct block_hashes block_hashes_compute(const struct digest *model_fingerprint,
                                         const struct buffer *cache_salt, const struct tokens *tokens,
                                         int block_size) {
    struct block_hashes hashes = {
        .root = block_hash_root(model_fingerprint, cache_salt),
        .count = (int)tokens->count / block_size,
    };
    hashes.items = memory_new(hashes.count, sizeof *hashes.items);
    for (int i = 0; i < hashes.count; i++) {
        const struct digest *parent = i == 0 ? &hashes.root : &hashes.items[i - 1];
        hashes.items[i] = block_hash(parent, tokens->ids + i * block_size, block_size);
    }
    return hashes;
}
