/* Text in aligned columns, for a terminal of a given width. Controls in it are spelt as escapes. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

enum {
    UNLIMITED = 1 << 20 /* as a width or a height */
};

struct column {
    const char *title;
    bool is_number; /* aligned to the right */
};

struct table {
    const struct column *columns; /* the most important first */
    size_t column_count;
    char **cells; /* row after row, the titles first */
    size_t count;
    size_t capacity;
};

struct table table_begin(const struct column *columns, size_t column_count);

/* Adds the next cell. */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds a time such as 4s, 12m or 3h; a dash for none. */
void table_add_age(struct table *table, double seconds);

/* Appends the rows and frees the table. To fit, long cells lose their start, and then the last columns go. */
void table_finish(struct table *table, struct buffer *out, int width);

/* Appends a line, which loses its end to fit. */
void table_line(struct buffer *out, int width, const char *format, ...) __attribute__((format(printf, 3, 4)));
