#include "fleet/prefill/handshake.h"

#include <event2/util.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

static const char HELLO[] = "hello";
static const char WELCOME[] = "welcome";

static struct digest prove(const struct handshake *handshake, const char *step) {
    struct digester *digester = digester_new();
    digester_add_field(digester, "step", step, strlen(step));
    digester_add_field(digester, "address", handshake->address, strlen(handshake->address));
    digester_add_field(digester, "challenge", handshake->challenge, sizeof handshake->challenge);
    digester_add_field(digester, "introduction", &handshake->introduction, sizeof handshake->introduction);
    struct digest said = digester_finish(digester);
    digester_free(digester);

    struct digest proof;
    HMAC(EVP_sha256(), handshake->credentials->key.bytes, DIGEST_BYTES, said.bytes, DIGEST_BYTES, proof.bytes,
         NULL);
    return proof;
}

static void append_proof(struct buffer *out, const struct handshake *handshake, const char *step) {
    struct digest proof = prove(handshake, step);
    buffer_append(out, &proof, sizeof proof);
}

static bool check_proof(const struct handshake *handshake, const char *step, const char *offered,
                        struct error *error) {
    struct digest proof = prove(handshake, step);
    return CRYPTO_memcmp(&proof, offered, sizeof proof) == 0 ||
           error_set(error, ERROR_INTERNAL, "the peer did not prove that it has the fleet key");
}

static bool check_size(const struct buffer *message, size_t size, struct error *error) {
    return message->length == size ||
           error_set(error, ERROR_INTERNAL, "the peer's greeting has a wrong size");
}

void handshake_challenge(struct handshake *handshake, struct buffer *out) {
    evutil_secure_rng_get_bytes(handshake->challenge, sizeof handshake->challenge);
    buffer_append(out, handshake->challenge, sizeof handshake->challenge);
}

bool handshake_hello(struct handshake *handshake, struct buffer *out, const struct buffer *challenge,
                     const char name[PREFILL_NAME_LENGTH], struct error *error) {
    struct introduction *introduction = &handshake->introduction;
    if (!check_size(challenge, sizeof handshake->challenge, error)) {
        return false;
    }
    memcpy(handshake->challenge, challenge->data, challenge->length);
    evutil_secure_rng_get_bytes(introduction->nonce, sizeof introduction->nonce);
    introduction->pool = handshake->credentials->pool;
    memcpy(introduction->name, name, sizeof introduction->name);
    buffer_append(out, introduction, sizeof *introduction);
    append_proof(out, handshake, HELLO);
    return true;
}

bool handshake_welcome(struct handshake *handshake, struct buffer *out, const struct buffer *hello,
                       struct error *error) {
    struct introduction *introduction = &handshake->introduction;
    if (!check_size(hello, sizeof *introduction + DIGEST_BYTES, error)) {
        return false;
    }
    memcpy(introduction, hello->data, sizeof *introduction);
    if (!check_proof(handshake, HELLO, hello->data + sizeof *introduction, error)) {
        return false;
    }
    if (memcmp(&introduction->pool, &handshake->credentials->pool, DIGEST_BYTES) != 0) {
        return error_set(error, ERROR_INTERNAL,
                         "the peer has other weights, or another block size, KV layout or version");
    }
    append_proof(out, handshake, WELCOME);
    return true;
}

bool handshake_finish(const struct handshake *handshake, const struct buffer *welcome, struct error *error) {
    return check_size(welcome, DIGEST_BYTES, error) && check_proof(handshake, WELCOME, welcome->data, error);
}
