/* Asking for memory before it is needed. All of this is always inlined, because gcc drops a call to a
 * function that only prefetches. */
#pragma once

#include "kernels/cpu/path.h"

ALWAYS_INLINE void prefetch_line(const void *line) {
    __builtin_prefetch(line);
}

ALWAYS_INLINE void prefetch_span(const void *start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        prefetch_line((const char *)start + offset);
    }
}

ALWAYS_INLINE void prefetch_for_writing(const void *start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        __builtin_prefetch((const char *)start + offset, 1);
    }
}
