/* Prefaults an arena's memory just before it is written. A fresh huge page can take a virtual machine
 * milliseconds, and threads that meet on one would each have one zeroed, so each takes its own.
 *
 * Contents never change, and other threads may be using them. Where the system cannot do this, the first
 * write takes the page. */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

#include "kernels/cpu/threads.h"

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
char *huge_pages_prefault_one(char *byte);

/* How much the threads prefault at once. */
size_t huge_pages_round_bytes(const struct threads *threads);

/* Prefaults the pages from `first` up to `end`, and to keep the threads busy perhaps more, up to `limit`.
 * Returns the end of the last. */
char *huge_pages_prefault(struct threads *threads, char *first, const char *end, const char *limit);
