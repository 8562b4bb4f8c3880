/* Memory that lives as long as a back end: zeroed, on huge pages, and taken from the system only as it is
 * touched. A zeroed arena is empty. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "kernels/cpu/threads.h"

struct arena {
    struct mapping *mappings;
    char *spare;
    size_t spare_bytes;
    size_t taken_bytes;
    /* May be set while it is empty. A virtual machine that has given its free huge pages back to its host
     * gets small ones many times sooner. */
    bool starts_small;
};

/* Aligned to a cache line. */
void *arena_take(struct arena *arena, size_t bytes, struct error *error);
void arena_free(struct arena *arena);

/* Ends `starts_small`, and moves what has been touched to huge pages. Addresses and contents stay. */
void arena_use_huge_pages(struct arena *arena);

/* Has the threads prefault the pages of memory from arena_take now, as huge_pages.h describes. It is for
 * memory that is written in the order it was taken in: what lies before the end of an earlier call is
 * skipped. */
void arena_touch(struct arena *arena, struct threads *threads, char *start, size_t bytes);
