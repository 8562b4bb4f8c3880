/* Allocation that cannot fail: inputs are bounded, so running out of memory aborts. Release with free(). */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed. */
void *memory_new(size_t count, size_t size) __attribute__((returns_nonnull));

/* A copy with a NUL after it. */
void *memory_copy(const void *data, size_t size) __attribute__((returns_nonnull));

/* A copy of `text`; NULL for NULL. */
char *memory_copy_text(const char *text);

char *memory_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Returns `items`, moved if need be, with room for at least `needed` of them. New room is not zeroed. */
void *memory_grow(void *items, size_t *capacity, size_t needed, size_t size) __attribute__((returns_nonnull));
