#include "base/digest.h"

#include <endian.h>
#include <string.h>

/* The EVP interface spends milliseconds loading providers at start, and locks on every use. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include "base/memory.h"
#include "base/text.h"

struct digester {
    SHA256_CTX state;
};

struct digester *digester_new(void) {
    struct digester *digester = memory_new(1, sizeof *digester);
    SHA256_Init(&digester->state);
    return digester;
}

void digester_add(struct digester *digester, const void *data, size_t size) {
    SHA256_Update(&digester->state, data, size);
}

void digester_add_field(struct digester *digester, const char *tag, const void *data, size_t size) {
    uint64_t stored_size = htole64(size);
    digester_add(digester, tag, strlen(tag) + 1);
    digester_add(digester, &stored_size, sizeof stored_size);
    digester_add(digester, data, size);
}

struct digest digester_finish(struct digester *digester) {
    struct digest digest;
    SHA256_Final(digest.bytes, &digester->state);
    SHA256_Init(&digester->state);
    return digest;
}

void digester_free(struct digester *digester) {
    free(digester);
}

void digest_format(char out[DIGEST_TEXT_SIZE], const struct digest *digest) {
    text_hex(out, digest->bytes, DIGEST_SHORT_BYTES);
}
