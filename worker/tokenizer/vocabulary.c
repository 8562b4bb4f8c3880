#include "tokenizer/vocabulary.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

struct vocabulary_slot {
    uint32_t hash; /* never 0 once the slot is used */
    uint32_t offset;
    uint32_t length;
    int32_t id;
};

static uint32_t hash_of(const char *spelling, size_t length) {
    return (uint32_t)XXH3_64bits(spelling, length) | UINT32_C(1) << 31;
}

/* The spelling's slot, or the empty one where it would go. */
static struct vocabulary_slot *find_slot(const struct vocabulary *vocabulary, const char *spelling,
                                         size_t length, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct vocabulary_slot *slot = &vocabulary->slots[at & (vocabulary->slot_count - 1)];
        if (slot->hash == 0 || (slot->hash == hash && slot->length == length &&
                                memcmp(vocabulary->spellings.data + slot->offset, spelling, length) == 0)) {
            return slot;
        }
    }
}

static void grow_slots(struct vocabulary *vocabulary) {
    struct vocabulary_slot *old = vocabulary->slots;
    size_t old_count = vocabulary->slot_count;
    vocabulary->slot_count = MAX(16, 2 * old_count);
    vocabulary->slots = memory_new(vocabulary->slot_count, sizeof *old);
    /* A fresh page that is read before it is written faults twice, and interrupts the other threads. */
    memset(vocabulary->slots, 0, vocabulary->slot_count * sizeof *old);
    for (size_t i = 0; i < old_count; i++) {
        if (old[i].hash != 0) {
            *find_slot(vocabulary, vocabulary->spellings.data + old[i].offset, old[i].length, old[i].hash) =
                old[i];
        }
    }
    free(old);
}

void vocabulary_respell(struct vocabulary *vocabulary, int32_t id, struct piece spelling) {
    vocabulary->entries[id].offset = vocabulary->spellings.length;
    vocabulary->entries[id].length = spelling.length;
    buffer_append(&vocabulary->spellings, spelling.text, spelling.length);
    vocabulary->longest = MAX(vocabulary->longest, spelling.length);
}

void vocabulary_add(struct vocabulary *vocabulary, int32_t id, struct piece spelling) {
    vocabulary->entries =
        memory_grow(vocabulary->entries, &vocabulary->capacity, id + 1, sizeof *vocabulary->entries);
    while (vocabulary->size <= (size_t)id) {
        vocabulary->entries[vocabulary->size++] = (struct vocabulary_entry){0};
    }
    vocabulary_respell(vocabulary, id, spelling);
    if (3 * vocabulary->spelling_count >= 2 * vocabulary->slot_count) {
        grow_slots(vocabulary);
    }
    uint32_t hash = hash_of(spelling.text, spelling.length);
    struct vocabulary_slot *slot = find_slot(vocabulary, spelling.text, spelling.length, hash);
    vocabulary->spelling_count += slot->hash == 0;
    *slot = (struct vocabulary_slot){hash, vocabulary->entries[id].offset, spelling.length, id};
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t length) {
    if (vocabulary->slot_count == 0) {
        return NO_TOKEN;
    }
    const struct vocabulary_slot *slot = find_slot(vocabulary, spelling, length, hash_of(spelling, length));
    return slot->hash != 0 ? slot->id : NO_TOKEN;
}

void vocabulary_prefetch(const struct vocabulary *vocabulary, const char *spelling, size_t length) {
    __builtin_prefetch(&vocabulary->slots[hash_of(spelling, length) & (vocabulary->slot_count - 1)]);
}

bool vocabulary_has(const struct vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (size_t)id < vocabulary->size && vocabulary->entries[id].length > 0;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    free(vocabulary->entries);
    buffer_free(&vocabulary->spellings);
    free(vocabulary->slots);
}
