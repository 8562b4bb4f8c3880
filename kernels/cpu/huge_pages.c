#include "kernels/cpu/huge_pages.h"

#include <stdint.h>

#include "base/memory.h"

enum {
    MOST_AT_ONCE = 8 /* bounds what is taken before it is needed */
};

static char *page_of(char *byte) {
    return byte - (uintptr_t)byte % HUGE_PAGE_BYTES;
}

char *huge_pages_prefault_one(char *byte) {
    madvise(page_of(byte), HUGE_PAGE_BYTES, MADV_POPULATE_WRITE);
    return page_of(byte) + HUGE_PAGE_BYTES;
}

size_t huge_pages_round_bytes(const struct threads *threads) {
    return (size_t)MIN(threads_count(threads), MOST_AT_ONCE) * HUGE_PAGE_BYTES;
}

static void prefault_page(const void *start, int page, int thread) {
    (void)thread;
    huge_pages_prefault_one((char *)start + (size_t)page * HUGE_PAGE_BYTES);
}

char *huge_pages_prefault(struct threads *threads, char *first, const char *end, const char *limit) {
    char *start = page_of(first);
    size_t bytes =
        MIN(roundup((size_t)(end - start), huge_pages_round_bytes(threads)), (size_t)(limit - start));
    size_t count = howmany(bytes, HUGE_PAGE_BYTES);
    threads_run(threads, prefault_page, start, (int)count);
    return start + count * HUGE_PAGE_BYTES;
}
