/* A hash table from bytes to pointers. It copies its keys, and never looks at its values.
 * A zeroed map is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    size_t count;
    uint64_t seed;
};

/* NULL when the key is absent. */
void *map_get(const struct map *map, const void *key, size_t size);

/* Adds or replaces. `value` is not NULL. */
void map_put(struct map *map, const void *key, size_t size, void *value);

/* Returns the value that the key had, or NULL. */
void *map_remove(struct map *map, const void *key, size_t size);

/* Visits every entry, in no order. `visit` must not change the map. */
void map_each(const struct map *map, void (*visit)(void *context, const void *key, size_t size, void *value),
              void *context);

/* Leaves the map empty and usable. `free_value` may be NULL. */
void map_free(struct map *map, void (*free_value)(void *));
