#include "cache/block_hash.h"

#include "base/memory.h"

static struct digest finish(struct digester *digester) {
    struct digest hash = digester_finish(digester);
    digester_free(digester);
    return hash;
}

struct digest block_hash_root(const struct digest *model_fingerprint, const struct digest *adapter,
                              const struct buffer *cache_salt) {
    struct digester *digester = digester_new();
    digester_add_field(digester, "model", model_fingerprint->bytes, DIGEST_BYTES);
    if (adapter) {
        digester_add_field(digester, "adapter", adapter->bytes, DIGEST_BYTES);
    }
    digester_add_field(digester, "cache_salt", buffer_text(cache_salt), cache_salt->length);
    return finish(digester);
}

struct digest block_hash(const struct digest *parent, const int32_t *tokens, int block_size) {
    struct digester *digester = digester_new();
    digester_add_field(digester, "parent", parent->bytes, DIGEST_BYTES);
    digester_add_field(digester, "tokens", tokens, block_size * sizeof *tokens);
    return finish(digester);
}

struct block_hashes block_hashes_compute(const struct digest *root, const char *adapter,
                                         const struct tokens *tokens, int block_size) {
    struct block_hashes hashes = {
        .root = *root, .count = (int)tokens->count / block_size, .adapter = adapter};
    hashes.items = memory_new(hashes.count, sizeof *hashes.items);
    for (int i = 0; i < hashes.count; i++) {
        const struct digest *parent = i == 0 ? &hashes.root : &hashes.items[i - 1];
        hashes.items[i] = block_hash(parent, tokens->ids + i * block_size, block_size);
    }
    return hashes;
}
