#include "grammar/interner.h"

#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/memory.h"

struct interned {
    uint32_t offset;
    uint32_t size;
    uint32_t hash;
};

static void grow(struct interner *interner) {
    if (!interner->slots) {
        interner->seed = (uint64_t)clock_monotonic_us() << 32 ^ (uintptr_t)interner;
    }
    free(interner->slots);
    interner->slot_count = MAX(64, interner->slot_count * 4);
    interner->slots = memory_new(interner->slot_count, sizeof *interner->slots);
    for (int32_t number = 0; number < interner->count; number++) {
        size_t slot = interner->entries[number].hash;
        while (interner->slots[slot &= interner->slot_count - 1]) {
            slot++;
        }
        interner->slots[slot] = number + 1;
    }
}

int32_t interner_add(struct interner *interner, const void *key, size_t size) {
    if ((size_t)interner->count * 2 >= interner->slot_count) {
        grow(interner);
    }
    uint32_t hash = XXH3_64bits_withSeed(key, size, interner->seed);
    size_t slot = hash;
    for (; interner->slots[slot &= interner->slot_count - 1]; slot++) {
        const struct interned *entry = &interner->entries[interner->slots[slot] - 1];
        if (entry->hash == hash && entry->size == size &&
            (size == 0 || memcmp(interner->keys.data + entry->offset, key, size) == 0)) {
            return interner->slots[slot] - 1;
        }
    }
    interner->entries =
        memory_grow(interner->entries, &interner->capacity, interner->count + 1, sizeof *interner->entries);
    interner->entries[interner->count] = (struct interned){interner->keys.length, size, hash};
    buffer_append(&interner->keys, key, size);
    buffer_extend(&interner->keys, -size % sizeof(int32_t));
    interner->slots[slot] = interner->count + 1;
    return interner->count++;
}

const void *interner_key(const struct interner *interner, int32_t number, size_t *size) {
    if (size) {
        *size = interner->entries[number].size;
    }
    return interner->keys.data + interner->entries[number].offset;
}

size_t interner_bytes(const struct interner *interner) {
    return interner->keys.length + interner->count * sizeof *interner->entries +
           interner->slot_count * sizeof *interner->slots;
}

void interner_free(struct interner *interner) {
    buffer_free(&interner->keys);
    free(interner->entries);
    free(interner->slots);
    *interner = (struct interner){0};
}
