#include "transport/http/random_id.h"

#include <event2/util.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    RANDOM_BYTES = 16
};

char *random_id_new(const char *prefix) {
    unsigned char bytes[RANDOM_BYTES];
    char digits[2 * RANDOM_BYTES + 1];
    evutil_secure_rng_get_bytes(bytes, sizeof bytes);
    text_hex(digits, bytes, sizeof bytes);
    return memory_format("%s%s", prefix, digits);
}
