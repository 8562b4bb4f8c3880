#include "base/map.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

struct map_entry {
    struct map_entry *next;
    uint64_t hash;
    void *value;
    size_t size;
    char key[];
};

/* Seeded for each map, so that users cannot pick keys that share a bucket. */
static uint64_t hash_key(const struct map *map, const void *key, size_t size) {
    uint64_t hash = map->seed ^ size;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key + at, MIN(size - at, sizeof word));
        unsigned __int128 product = (unsigned __int128)(hash ^ word) * 0x9E3779B97F4A7C15U;
        hash = (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash;
}

/* The link that points to the key's entry, or the NULL link at the end of its bucket. */
static struct map_entry **find_link(const struct map *map, const void *key, size_t size, uint64_t hash) {
    struct map_entry **link = &map->buckets[hash & (map->bucket_count - 1)];
    while (*link &&
           ((*link)->hash != hash || (*link)->size != size || memcmp((*link)->key, key, size) != 0)) {
        link = &(*link)->next;
    }
    return link;
}

static void grow(struct map *map) {
    size_t bucket_count = MAX(16, map->bucket_count * 2);
    struct map_entry **buckets = memory_new(bucket_count, sizeof *buckets);
    if (map->bucket_count == 0) {
        map->seed = (uint64_t)clock_monotonic_us() << 32 ^ (uintptr_t)buckets;
    }
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];
            map->buckets[i] = entry->next;
            entry->next = buckets[entry->hash & (bucket_count - 1)];
            buckets[entry->hash & (bucket_count - 1)] = entry;
        }
    }
    free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = bucket_count;
}

void *map_get(const struct map *map, const void *key, size_t size) {
    if (map->count == 0) {
        return NULL;
    }
    struct map_entry *entry = *find_link(map, key, size, hash_key(map, key, size));
    return entry ? entry->value : NULL;
}

void map_put(struct map *map, const void *key, size_t size, void *value) {
    if (map->count >= map->bucket_count) {
        grow(map);
    }
    uint64_t hash = hash_key(map, key, size);
    struct map_entry **link = find_link(map, key, size, hash);
    if (!*link) {
        *link = memory_new(1, sizeof **link + size);
        (*link)->hash = hash;
        (*link)->size = size;
        memcpy((*link)->key, key, size);
        map->count++;
    }
    (*link)->value = value;
}

void *map_remove(struct map *map, const void *key, size_t size) {
    if (map->count == 0) {
        return NULL;
    }
    struct map_entry **link = find_link(map, key, size, hash_key(map, key, size));
    struct map_entry *entry = *link;
    if (!entry) {
        return NULL;
    }
    void *value = entry->value;
    *link = entry->next;
    free(entry);
    map->count--;
    return value;
}

void map_each(const struct map *map, void (*visit)(void *context, const void *key, size_t size, void *value),
              void *context) {
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (const struct map_entry *entry = map->buckets[i]; entry; entry = entry->next) {
            visit(context, entry->key, entry->size, entry->value);
        }
    }
}

void map_free(struct map *map, void (*free_value)(void *)) {
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];
            map->buckets[i] = entry->next;
            if (free_value) {
                free_value(entry->value);
            }
            free(entry);
        }
    }
    free(map->buckets);
    *map = (struct map){0};
}
