/* SHA-256 over a list of fields, for identities that users' input must not be able to forge. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    DIGEST_BYTES = 32,
    DIGEST_SHORT_BYTES = 8,
    DIGEST_TEXT_SIZE = 2 * DIGEST_SHORT_BYTES + 1
};

struct digest {
    uint8_t bytes[DIGEST_BYTES];
};

struct digester;

struct digester *digester_new(void);

/* Adds the tag, the size and the data, so that no two lists of fields are the same bytes. */
void digester_add_field(struct digester *digester, const char *tag, const void *data, size_t size);

/* Adds the data alone: for the plain SHA-256 of a file. */
void digester_add(struct digester *digester, const void *data, size_t size);

/* Returns the digest of what was added, and starts afresh. */
struct digest digester_finish(struct digester *digester);

void digester_free(struct digester *digester);

/* The first 64 bits in hex: how records and Redis name a digest. */
void digest_format(char out[DIGEST_TEXT_SIZE], const struct digest *digest);
