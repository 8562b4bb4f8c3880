#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *checked(void *allocation) {
    if (!allocation) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return allocation;
}

void *memory_new(size_t count, size_t size) {
    return checked(calloc(MAX(count, 1), size));
}

void *memory_copy(const void *data, size_t size) {
    char *copy = checked(malloc(size + 1));
    if (size > 0) {
        memcpy(copy, data, size);
    }
    copy[size] = '\0';
    return copy;
}

char *memory_copy_text(const char *text) {
    return text ? memory_copy(text, strlen(text)) : NULL;
}

char *memory_format(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void *memory_grow(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity) {
        return items;
    }
    *capacity = MAX(needed, *capacity * 2 + 8);
    return checked(reallocarray(items, *capacity, size));
}
