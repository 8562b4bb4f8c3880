#include "kernels/cpu/pages.h"

#include <stdint.h>
#include <time.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    MOST_AT_ONCE = 8,
    /* Zeroing a huge page takes 0.05 to 0.3 ms, and its worth of small ones 0.7. A host's takes over 4. */
    SLOW_US = 2000,
    /* A job that waited for the start gets its first token before the move takes a core. */
    MOVE_DELAY_US = 100000,
};

struct round {
    char *start;
    int64_t *costs_us; /* [pages] */
};

/* Where the system cannot do this, packing touches the page. */
static void fill_page(const void *task, int page, int thread) {
    (void)thread;
    const struct round *round = task;
    int64_t before_us = clock_thread_us();
    madvise(round->start + (size_t)page * HUGE_PAGE_BYTES, HUGE_PAGE_BYTES, MADV_POPULATE_WRITE);
    round->costs_us[page] = clock_thread_us() - before_us;
}

static void choose_small(struct pages *pages, char *start, int count) {
    madvise(start, (size_t)count * HUGE_PAGE_BYTES, MADV_NOHUGEPAGE);
    pages->small =
        memory_grow(pages->small, &pages->small_capacity, pages->small_count + count, sizeof *pages->small);
    for (size_t page = 0; page < (size_t)count; page++) {
        pages->small[pages->small_count++] = start + page * HUGE_PAGE_BYTES;
    }
}

static void fill_round(struct pages *pages, struct threads *threads, char *start, int count) {
    if (pages->choice == PAGES_SMALL_WHILE_QUICK) {
        choose_small(pages, start, count);
    }
    int64_t costs_us[MOST_AT_ONCE];
    threads_run(threads, fill_page, &(struct round){start, costs_us}, count);
    for (int page = 0; page < count; page++) {
        if (costs_us[page] < SLOW_US) {
            return;
        }
    }
    bool can_move = madvise(start, 0, MADV_COLLAPSE) == 0;
    pages->choice =
        pages->choice == PAGES_HUGE_WHILE_QUICK && can_move ? PAGES_SMALL_WHILE_QUICK : PAGES_HUGE;
}

void pages_fill(struct pages *pages, struct threads *threads, char *start, size_t bytes, size_t spare_bytes) {
    char *limit = start + bytes + spare_bytes;
    uintptr_t filled = (uintptr_t)pages->filled_end;
    bool goes_on = filled > (uintptr_t)start && filled <= (uintptr_t)limit;
    char *next = goes_on ? pages->filled_end : start - (uintptr_t)start % HUGE_PAGE_BYTES;
    while (next < start + bytes) {
        int count = (int)MIN((limit - next) / HUGE_PAGE_BYTES, MIN(threads_count(threads), MOST_AT_ONCE));
        fill_round(pages, threads, next, count);
        next += (size_t)count * HUGE_PAGE_BYTES;
    }
    pages->filled_end = next;
}

/* A page that cannot be moved now is left to the kernel's own, slower, mover. */
static void *move_pages(void *argument) {
    struct pages *pages = argument;
    int64_t begin_us = clock_monotonic_us() + MOVE_DELAY_US;
    struct timespec begin = {begin_us / 1000000, begin_us % 1000000 * 1000};
    for (size_t i = 0; i < pages->small_count && sem_clockwait(&pages->stop, CLOCK_MONOTONIC, &begin); i++) {
        madvise(pages->small[i], HUGE_PAGE_BYTES, MADV_COLLAPSE);
    }
    return NULL;
}

void pages_settle(struct pages *pages) {
    pages->choice = PAGES_HUGE;
    if (pages->small_count == 0 || pages->has_mover) {
        return;
    }
    for (size_t i = 0; i < pages->small_count; i++) {
        madvise(pages->small[i], HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    }
    sem_init(&pages->stop, 0, 0);
    pages->has_mover = threads_start_one(&pages->mover, "pages", move_pages, pages) == 0;
}

void pages_free(struct pages *pages) {
    if (pages->has_mover) {
        sem_post(&pages->stop);
        pthread_join(pages->mover, NULL);
    }
    free(pages->small);
}
