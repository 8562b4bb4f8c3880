#include "cache/block_hash.h"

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
