/* One parse or one render: its arena, its limits, and a longjmp for errors.
 *
 * Everything that a sandbox makes lives in its arena, so a failure can jump straight back to `sandbox_try`
 * and leak nothing. Code under `sandbox_try` must therefore own nothing else. */
#pragma once

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    TEMPLATE_MAX_SOURCE_MIB = 1,
    TEMPLATE_MAX_STRING_MIB = 64, /* the prompt is one such string */
    TEMPLATE_MAX_MEMORY_MIB = 512,
    TEMPLATE_MAX_STEPS = 50000000,
    TEMPLATE_MAX_DEPTH = 500,
    TEMPLATE_MAX_RANGE = 100000, /* as in Jinja's sandbox */
};

/* A zeroed sandbox is new. */
struct sandbox {
    struct chunk *chunks;
    char *room; /* the unused end of a chunk */
    size_t room_bytes;
    size_t memory_bytes;
    size_t steps;
    int depth;
    int line; /* of the template; 0 outside it */
    int64_t unix_ms;
    struct error *error;
    jmp_buf exit;
};

/* Calls `work`. If that fails, returns false with ERROR_INVALID_REQUEST. */
bool sandbox_try(struct sandbox *sandbox, void (*work)(struct sandbox *sandbox, void *context), void *context,
                 struct error *error);
void sandbox_free(struct sandbox *sandbox);

void sandbox_fail(struct sandbox *sandbox, const char *format, ...)
    __attribute__((format(printf, 2, 3), noreturn));

/* Not zeroed. */
void *sandbox_allocate(struct sandbox *sandbox, size_t size) __attribute__((returns_nonnull));
void *sandbox_copy(struct sandbox *sandbox, const void *data, size_t size) __attribute__((returns_nonnull));

/* Counts work: a step is about one operator, or one item of a list. */
void sandbox_spend(struct sandbox *sandbox, size_t steps);
void sandbox_spend_on_bytes(struct sandbox *sandbox, size_t bytes);

/* Call these around each recursive call, to limit the depth. */
void sandbox_enter(struct sandbox *sandbox);
void sandbox_leave(struct sandbox *sandbox);
