/* Numbers byte strings from 0, in the order that they are first seen. A zeroed interner is empty. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

struct interner {
    int32_t count;
    struct buffer keys;
    struct interned *entries; /* [count] */
    size_t capacity;
    int32_t *slots; /* a key's number plus one, or 0 */
    size_t slot_count;
    uint64_t seed;
};

/* The key's number, which is the old `count` if the key is new. `key` is not inside the interner. */
int32_t interner_add(struct interner *interner, const void *key, size_t size);

/* Aligned for 32-bit fields, and valid until the next interner_add. `size` may be NULL. */
const void *interner_key(const struct interner *interner, int32_t number, size_t *size);

size_t interner_bytes(const struct interner *interner);
void interner_free(struct interner *interner);
