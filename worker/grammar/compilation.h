/* The context for compiling one grammar: a work budget, the first error, and an arena. After a failure every
 * step returns something harmless at once, so callers need to check only where they loop. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct compilation {
    struct error *error;
    bool failed;
    const char *path;    /* the path that an error names, or NULL */
    const char *keyword; /* and the keyword there, or NULL */
    int64_t work;
    void **owned;
    size_t owned_count;
    size_t owned_capacity;
};

/* Only the first failure is kept. Returns false. */
bool compilation_fail(struct compilation *compilation, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Counts work, in steps of a few nanoseconds or bytes. Returns whether compiling may go on. */
bool compilation_spend(struct compilation *compilation, int64_t steps);

/* Returns `allocation`, which is freed at the end. */
void *compilation_own(struct compilation *compilation, void *allocation);

/* Zeroed, counted as work, and freed at the end. */
void *compilation_new(struct compilation *compilation, size_t count, size_t size);

void compilation_end(struct compilation *compilation);
