#include "kernels/cpu/arena.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"

enum {
    MOST_AT_ONCE = 8 /* bounds what is taken before it is needed */
};

static char *page_of(char *byte) {
    return byte - (uintptr_t)byte % HUGE_PAGE_BYTES;
}

char *arena_prefault_one(char *byte) {
    madvise(page_of(byte), HUGE_PAGE_BYTES, MADV_POPULATE_WRITE);
    return page_of(byte) + HUGE_PAGE_BYTES;
}

size_t arena_prefault_bytes(const struct threads *threads) {
    return (size_t)MIN(threads_count(threads), MOST_AT_ONCE) * HUGE_PAGE_BYTES;
}

static void prefault_page(const void *start, int page, int thread) {
    (void)thread;
    arena_prefault_one((char *)start + (size_t)page * HUGE_PAGE_BYTES);
}

char *arena_prefault(struct threads *threads, char *first, const char *end, const char *limit) {
    char *start = page_of(first);
    size_t bytes =
        MIN(roundup((size_t)(end - start), arena_prefault_bytes(threads)), (size_t)(limit - start));
    size_t count = howmany(bytes, HUGE_PAGE_BYTES);
    threads_run(threads, prefault_page, start, (int)count);
    return start + count * HUGE_PAGE_BYTES;
}

enum {
    ALIGNMENT = 128,
    SMALLEST_MAPPING_BYTES = 128 << 20
};

struct mapping {
    struct mapping *next;
    char *start;
    size_t bytes;
    char *touched_end;
    char *usable_end;
};

/* A mapping's end may have been touched ahead of a weight that then does not fit. */
static void release_spare(struct arena *arena) {
    arena->mappings->usable_end = arena->spare;
    size_t bytes = arena->spare_bytes - arena->spare_bytes % HUGE_PAGE_BYTES;
    if (bytes > 0) {
        madvise(arena->spare + arena->spare_bytes - bytes, bytes, MADV_DONTNEED);
    }
}

static bool map_more(struct arena *arena, size_t needed, struct error *error) {
    size_t usable = roundup(MAX(needed, SMALLEST_MAPPING_BYTES), HUGE_PAGE_BYTES);
    size_t bytes = usable + HUGE_PAGE_BYTES;
    char *start =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return error_set(error, ERROR_SETUP, "cannot get %zu MiB of memory: %s", usable >> 20,
                         strerror(errno));
    }
    madvise(start, bytes, arena->starts_small ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    if (arena->mappings) {
        release_spare(arena);
    }
    arena->spare = start + -(uintptr_t)start % HUGE_PAGE_BYTES;
    arena->spare_bytes = usable;
    struct mapping mapping = {arena->mappings, start, bytes, arena->spare, arena->spare + usable};
    arena->mappings = memory_copy(&mapping, sizeof mapping);
    return true;
}

void *arena_take(struct arena *arena, size_t bytes, struct error *error) {
    size_t padded = roundup(MAX(bytes, 1), ALIGNMENT);
    if (padded > arena->spare_bytes && !map_more(arena, padded, error)) {
        return NULL;
    }
    char *taken = arena->spare;
    arena->spare += padded;
    arena->spare_bytes -= padded;
    arena->taken_bytes += padded;
    return taken;
}

/* What cannot be moved now is left to the kernel's own, slower, mover. */
void arena_use_huge_pages(struct arena *arena) {
    for (struct mapping *mapping = arena->mappings; arena->starts_small && mapping; mapping = mapping->next) {
        madvise(mapping->start, mapping->bytes, MADV_HUGEPAGE);
        madvise(mapping->start, mapping->bytes, MADV_COLLAPSE);
    }
    arena->starts_small = false;
}

void arena_touch(struct arena *arena, struct threads *threads, char *start, size_t bytes) {
    struct mapping *mapping = arena->mappings;
    while ((uintptr_t)start - (uintptr_t)mapping->start >= mapping->bytes) {
        mapping = mapping->next;
    }
    if (start + bytes > mapping->touched_end) {
        mapping->touched_end =
            arena_prefault(threads, MAX(start, mapping->touched_end), start + bytes, mapping->usable_end);
    }
}

void arena_free(struct arena *arena) {
    while (arena->mappings) {
        struct mapping *mapping = arena->mappings;
        arena->mappings = mapping->next;
        munmap(mapping->start, mapping->bytes);
        free(mapping);
    }
    *arena = (struct arena){0};
}
