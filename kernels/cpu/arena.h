/* Memory that lives as long as a back end: zeroed, on huge pages, and taken from the system only as it is
 * touched. A zeroed arena is empty. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "kernels/cpu/pages.h"

struct arena {
    struct mapping *mappings;
    char *spare;
    size_t spare_bytes;
    size_t taken_bytes;
    struct pages pages;
};

/* Aligned to a cache line. */
void *arena_take(struct arena *arena, size_t bytes, struct error *error);
void arena_free(struct arena *arena);

/* Takes a byte's page from the system now, if the system can do that. Other threads may be using it. */
void arena_touch(void *byte);
