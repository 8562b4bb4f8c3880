#include "template/run.h"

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

bool run_try(struct run *run, void (*work)(struct run *run, void *context), void *context,
             struct error *error) {
    run->error = error;
    if (setjmp(run->exit) != 0) {
        return false;
    }
    work(run, context);
    return true;
}

void run_free(struct run *run) {
    while (run->chunks) {
        struct chunk *next = run->chunks->next;
        free(run->chunks);
        run->chunks = next;
    }
}

void run_fail(struct run *run, const char *format, ...) {
    struct buffer message = {0};
    if (run->line > 0) {
        buffer_format(&message, "line %d: ", run->line);
    }
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    error_set(run->error, ERROR_INVALID_REQUEST, "%s", buffer_text(&message));
    buffer_free(&message);
    longjmp(run->exit, 1);
}

static char *add_chunk(struct run *run, size_t size) {
    run->memory_bytes += size;
    if (run->memory_bytes > (size_t)TEMPLATE_MAX_MEMORY_MIB << 20) {
        run_fail(run, "it needs more than %d MiB of memory", TEMPLATE_MAX_MEMORY_MIB);
    }
    struct chunk *chunk = memory_new(1, sizeof *chunk + size);
    chunk->next = run->chunks;
    run->chunks = chunk;
    return chunk->data;
}

void *run_allocate(struct run *run, size_t size) {
    size = roundup(size, alignof(void *));
    if (size > CHUNK_BYTES / 8) {
        return add_chunk(run, size);
    }
    if (size >= run->room_bytes) {
        run->room = add_chunk(run, CHUNK_BYTES);
        run->room_bytes = CHUNK_BYTES;
    }
    run->room += size;
    run->room_bytes -= size;
    return run->room - size;
}

void *run_copy(struct run *run, const void *data, size_t size) {
    void *copy = run_allocate(run, size);
    return size > 0 ? memcpy(copy, data, size) : copy;
}

void run_spend(struct run *run, size_t steps) {
    run->steps += steps;
    if (run->steps > TEMPLATE_MAX_STEPS) {
        run_fail(run, "it takes more than %d steps", TEMPLATE_MAX_STEPS);
    }
}

void run_spend_on_bytes(struct run *run, size_t bytes) {
    run_spend(run, 1 + bytes / BYTES_PER_STEP);
}

void run_enter(struct run *run) {
    run_spend(run, 1);
    if (++run->depth > TEMPLATE_MAX_DEPTH) {
        run_fail(run, "it nests more than %d levels deep", TEMPLATE_MAX_DEPTH);
    }
}

void run_leave(struct run *run) {
    run->depth--;
}
