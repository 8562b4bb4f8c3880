#include "base/random_id.h"

#include <event2/util.h>

#include "base/memory.h"
#include "base/text.h"

char *random_id_new(const char *prefix, size_t size) {
    void *bytes = memory_new(size, 1);
    evutil_secure_rng_get_bytes(bytes, size);
    struct buffer id = {0};
    buffer_append_text(&id, prefix);
    text_hex(buffer_extend(&id, 2 * size), bytes, size);
    free(bytes);
    return id.data;
}
