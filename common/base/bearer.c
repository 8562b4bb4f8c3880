#include "base/bearer.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/digest.h"

static const char SCHEME[] = "Bearer ";

const char *bearer_token(const char *authorization) {
    bool is_bearer = authorization && strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0;
    return is_bearer ? authorization + strlen(SCHEME) : NULL;
}

bool bearer_is_among(const char *given, const struct option_list *keys) {
    if (!given) {
        return false;
    }
    struct digester *digester = digester_new();
    digester_add(digester, given, strlen(given));
    struct digest theirs = digester_finish(digester);
    bool found = false;
    for (size_t i = 0; i < keys->count; i++) {
        digester_add(digester, keys->items[i], strlen(keys->items[i]));
        struct digest ours = digester_finish(digester);
        found |= CRYPTO_memcmp(&theirs, &ours, sizeof ours) == 0;
    }
    digester_free(digester);
    return found;
}
