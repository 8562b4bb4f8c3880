/* Growing bytes. A zeroed buffer is empty; once written to, its bytes are followed by a NUL. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
};

void buffer_append(struct buffer *buffer, const void *data, size_t length);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_format(struct buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_vformat(struct buffer *buffer, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* That of an empty buffer takes no memory. */
struct buffer buffer_copy(const struct buffer *buffer);

/* Adds `length` bytes for the caller to fill, and returns where they are. */
char *buffer_extend(struct buffer *buffer, size_t length);

/* Keeps the first `length` bytes. */
void buffer_truncate(struct buffer *buffer, size_t length);

/* The bytes, never NULL. Valid until the buffer changes. */
const char *buffer_text(const struct buffer *buffer);

/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
