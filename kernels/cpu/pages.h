/* Takes the weights' memory from the system just before they are packed, each thread a page of its own:
 * threads that meet on a fresh huge page would each have one zeroed.
 *
 * A virtual machine may give its free huge pages back to its host, which makes them many times slower to get
 * than the small pages that it has kept. Then the weights go into small pages, and move to huge ones in the
 * background. Their addresses and contents never change. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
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

enum page_choice {
    PAGES_HUGE_WHILE_QUICK,
    PAGES_SMALL_WHILE_QUICK,
    PAGES_HUGE,
};

/* A zeroed one is new. */
struct pages {
    enum page_choice choice;
    char *filled_end; /* of the latest pages */
    char **small;     /* the huge pages' worth of small ones */
    size_t small_count;
    size_t small_capacity;
    bool has_mover;
    pthread_t mover;
    sem_t stop;
};

/* `start` is in memory with MADV_HUGEPAGE. It may go on past `bytes` into the `spare_bytes` that follow,
 * which end with a huge page. */
void pages_fill(struct pages *pages, struct threads *threads, char *start, size_t bytes, size_t spare_bytes);

/* For when the weights are loaded. Later fills use huge pages. */
void pages_settle(struct pages *pages);

/* Call it before the memory is unmapped. */
void pages_free(struct pages *pages);
