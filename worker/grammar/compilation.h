/* What all the steps of compiling one grammar share: a limit on work, the first failure, and memory that
 * lasts until the end. After a failure every step returns something harmless at once, so callers need
 * to check only where they loop. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct compilation {
    struct error *error;
    bool failed;
    const char *node;    /* the path that an error names, or NULL */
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
