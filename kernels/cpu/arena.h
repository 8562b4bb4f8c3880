/* Memory that lives as long as a back end: zeroed, on huge pages, and taken from the system only as it is
 * touched. A zeroed arena is empty. */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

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

/* Has the threads prefault the pages of memory from arena_take now, as arena_prefault does. It is for memory
 * that is written in the order it was taken in: what lies before the end of an earlier call is skipped. */
void arena_touch(struct arena *arena, struct threads *threads, char *start, size_t bytes);

/* Prefaults an arena's memory just before it is written. A fresh huge page can take a virtual machine
 * milliseconds, and threads that meet on one would each have one zeroed, so each takes its own.
 *
 * Contents never change, and other threads may be using them. Where the system cannot do this, the first
 * write takes the page. */

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* since Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

enum {
    HUGE_PAGE_BYTES = 2 << 20
};

/* Prefaults the huge page that holds `byte`, or its worth of small ones. Returns its end. */
char *arena_prefault_one(char *byte);

/* How much the threads prefault at once. */
size_t arena_prefault_bytes(const struct threads *threads);

/* Prefaults the pages from `first` up to `end`, and to keep the threads busy perhaps more, up to `limit`.
 * Returns the end of the last. */
char *arena_prefault(struct threads *threads, char *first, const char *end, const char *limit);
