#include "kernels/cpu/arena.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    ALIGNMENT = 128,
    SMALLEST_MAPPING_BYTES = 128 << 20
};

struct mapping {
    struct mapping *next;
    void *start;
    size_t bytes;
};

/* A mapping's end may have been filled ahead of a weight that then does not fit. */
static void release_spare(struct arena *arena) {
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
    madvise(start, bytes, MADV_HUGEPAGE);
    release_spare(arena);
    struct mapping *mapping = memory_new(1, sizeof *mapping);
    *mapping = (struct mapping){.next = arena->mappings, .start = start, .bytes = bytes};
    arena->mappings = mapping;
    arena->spare = start + -(uintptr_t)start % HUGE_PAGE_BYTES;
    arena->spare_bytes = usable;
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

void arena_touch(void *byte) {
    madvise((char *)byte - (uintptr_t)byte % (size_t)getpagesize(), 1, MADV_POPULATE_WRITE);
}

void arena_free(struct arena *arena) {
    pages_free(&arena->pages);
    while (arena->mappings) {
        struct mapping *mapping = arena->mappings;
        arena->mappings = mapping->next;
        munmap(mapping->start, mapping->bytes);
        free(mapping);
    }
    *arena = (struct arena){0};
}
