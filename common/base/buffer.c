#include "base/buffer.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

char *buffer_extend(struct buffer *buffer, size_t length) {
    buffer->data = memory_grow(buffer->data, &buffer->capacity, buffer->length + length + 1, 1);
    char *added = buffer->data + buffer->length;
    buffer->length += length;
    added[length] = '\0';
    return added;
}

void buffer_append(struct buffer *buffer, const void *data, size_t length) {
    char *added = buffer_extend(buffer, length);
    if (length > 0) {
        memcpy(added, data, length);
    }
}

void buffer_append_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_vformat(struct buffer *buffer, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    vsnprintf(buffer_extend(buffer, length), (size_t)length + 1, format, arguments);
}

void buffer_format(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(buffer, format, arguments);
    va_end(arguments);
}

struct buffer buffer_copy(const struct buffer *buffer) {
    struct buffer copy = {0};
    if (buffer->length > 0) {
        buffer_append(&copy, buffer->data, buffer->length);
    }
    return copy;
}

void buffer_truncate(struct buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

const char *buffer_text(const struct buffer *buffer) {
    return buffer->data ? buffer->data : "";
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}
