#include "grammar/compilation.h"

#include "base/buffer.h"
#include "base/memory.h"

enum {
    MAX_WORK = 20 * 1000 * 1000,
    BYTES_PER_STEP = 4,
    STEPS_PER_ALLOCATION = 10
};

bool compilation_fail(struct compilation *compilation, const char *format, ...) {
    if (compilation->failed) {
        return false;
    }
    compilation->failed = true;
    struct buffer message = {0};
    if (compilation->keyword) {
        buffer_format(&message, "\"%s\"%s", compilation->keyword, compilation->path ? " " : ": ");
    }
    if (compilation->path) {
        buffer_format(&message, "at %.400s: ", compilation->path);
    }
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    error_set(compilation->error, ERROR_INVALID_REQUEST, "%s", message.data);
    buffer_free(&message);
    return false;
}

bool compilation_spend(struct compilation *compilation, int64_t steps) {
    compilation->work += steps;
    if (compilation->work > MAX_WORK) {
        compilation_fail(compilation, "too complex: compiling takes more than %d steps", MAX_WORK);
    }
    return !compilation->failed;
}

void *compilation_own(struct compilation *compilation, void *allocation) {
    compilation->owned = memory_grow(compilation->owned, &compilation->owned_capacity,
                                     compilation->owned_count + 1, sizeof *compilation->owned);
    compilation->owned[compilation->owned_count++] = allocation;
    return allocation;
}

void *compilation_new(struct compilation *compilation, size_t count, size_t size) {
    compilation_spend(compilation, STEPS_PER_ALLOCATION + count * size / BYTES_PER_STEP);
    return compilation_own(compilation, memory_new(count, size));
}

void compilation_end(struct compilation *compilation) {
    for (size_t i = 0; i < compilation->owned_count; i++) {
        free(compilation->owned[i]);
    }
    free(compilation->owned);
}
