#include "base/bearer.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/digest.h"

static const char SCHEME[] = "Bearer ";

bool bearer_matches(const char *authorization, const char *key) {
    if (!authorization || strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0) {
        return false;
    }
    const char *given = authorization + strlen(SCHEME);
    struct digester *digester = digester_new();
    digester_add(digester, given, strlen(given));
    struct digest theirs = digester_finish(digester);
    digester_add(digester, key, strlen(key));
    struct digest ours = digester_finish(digester);
    digester_free(digester);
    return CRYPTO_memcmp(&theirs, &ours, sizeof ours) == 0;
}
