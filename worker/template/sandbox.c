#include "template/sandbox.h"

#include <stdalign.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    CHUNK_BYTES = 1 << 15,
    BYTES_PER_STEP = 16,
};

struct chunk {
    struct chunk *next;
    char data[];
};

bool sandbox_try(struct sandbox *sandbox, void (*work)(struct sandbox *sandbox, void *context), void *context,
                 struct error *error) {
    sandbox->error = error;
    if (setjmp(sandbox->exit) != 0) {
        return false;
    }
    work(sandbox, context);
    return true;
}

void sandbox_free(struct sandbox *sandbox) {
    while (sandbox->chunks) {
        struct chunk *next = sandbox->chunks->next;
        free(sandbox->chunks);
        sandbox->chunks = next;
    }
}

void sandbox_fail(struct sandbox *sandbox, const char *format, ...) {
    struct buffer message = {0};
    if (sandbox->line > 0) {
        buffer_format(&message, "line %d: ", sandbox->line);
    }
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    error_set(sandbox->error, ERROR_INVALID_REQUEST, "%s", buffer_text(&message));
    buffer_free(&message);
    longjmp(sandbox->exit, 1);
}

static char *add_chunk(struct sandbox *sandbox, size_t size) {
    sandbox->memory_bytes += size;
    if (sandbox->memory_bytes > (size_t)TEMPLATE_MAX_MEMORY_MIB << 20) {
        sandbox_fail(sandbox, "it needs more than %d MiB of memory", TEMPLATE_MAX_MEMORY_MIB);
    }
    struct chunk *chunk = memory_new(1, sizeof *chunk + size);
    chunk->next = sandbox->chunks;
    sandbox->chunks = chunk;
    return chunk->data;
}

void *sandbox_allocate(struct sandbox *sandbox, size_t size) {
    size = roundup(size, alignof(void *));
    if (size > CHUNK_BYTES / 8) {
        return add_chunk(sandbox, size);
    }
    if (size >= sandbox->room_bytes) {
        sandbox->room = add_chunk(sandbox, CHUNK_BYTES);
        sandbox->room_bytes = CHUNK_BYTES;
    }
    sandbox->room += size;
    sandbox->room_bytes -= size;
    return sandbox->room - size;
}

void *sandbox_copy(struct sandbox *sandbox, const void *data, size_t size) {
    void *copy = sandbox_allocate(sandbox, size);
    return size > 0 ? memcpy(copy, data, size) : copy;
}

void sandbox_spend(struct sandbox *sandbox, size_t steps) {
    sandbox->steps += steps;
    if (sandbox->steps > TEMPLATE_MAX_STEPS) {
        sandbox_fail(sandbox, "it takes more than %d steps", TEMPLATE_MAX_STEPS);
    }
}

void sandbox_spend_on_bytes(struct sandbox *sandbox, size_t bytes) {
    sandbox_spend(sandbox, 1 + bytes / BYTES_PER_STEP);
}

void sandbox_enter(struct sandbox *sandbox) {
    sandbox_spend(sandbox, 1);
    if (++sandbox->depth > TEMPLATE_MAX_DEPTH) {
        sandbox_fail(sandbox, "it nests more than %d levels deep", TEMPLATE_MAX_DEPTH);
    }
}

void sandbox_leave(struct sandbox *sandbox) {
    sandbox->depth--;
}
