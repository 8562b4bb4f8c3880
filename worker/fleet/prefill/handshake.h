/* How two workers prove to each other that they hold the fleet key and can share blocks.
 *
 *     challenge   the decode worker's nonce
 *     hello       the prefill worker's nonce | its pool | the prefill's name | its proof
 *     welcome     the decode worker's proof
 *
 * A proof is an HMAC of all this, of who speaks, and of the address that was dialled: so it cannot be
 * replayed, reflected, or relayed by someone who put another address in the queue. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"

enum {
    HANDSHAKE_NONCE_BYTES = 32,
    HANDSHAKE_MAX_BYTES = 128, /* of any of the three */
    HANDSHAKE_TIMEOUT_MS = 3000,
    PREFILL_NAME_LENGTH = 32
};

struct credentials {
    struct digest key;
    struct digest pool; /* equal for workers that can use each other's blocks */
};

/* One side's state. Set the first two members, which outlive it. */
struct handshake {
    const struct credentials *credentials;
    const char *address; /* of the decode worker, as the queue spells it */
    uint8_t challenge[HANDSHAKE_NONCE_BYTES];
    struct introduction {
        uint8_t nonce[HANDSHAKE_NONCE_BYTES];
        struct digest pool;
        char name[PREFILL_NAME_LENGTH]; /* with no NUL */
    } introduction;
};

/* The four steps, in order. The decode worker takes the first and the third. Each appends to `out`. */
void handshake_challenge(struct handshake *handshake, struct buffer *out);
bool handshake_hello(struct handshake *handshake, struct buffer *out, const struct buffer *challenge,
                     const char name[PREFILL_NAME_LENGTH], struct error *error);
bool handshake_welcome(struct handshake *handshake, struct buffer *out, const struct buffer *hello,
                       struct error *error);
bool handshake_finish(const struct handshake *handshake, const struct buffer *welcome, struct error *error);
