#include "producer-tools/shared/table.h"

#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    GAP = 2,
    CUT_WIDTH = 18 /* a column is cut below this only when no other is left */
};

static char *format_printable(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

static char *format_printable(const char *format, va_list arguments) {
    struct buffer raw = {0};
    struct buffer printable = {0};
    buffer_vformat(&raw, format, arguments);
    text_append_printable(&printable, raw.data, raw.length, false);
    char *text = memory_copy_text(buffer_text(&printable));
    buffer_free(&raw);
    buffer_free(&printable);
    return text;
}

/* Steps over one character, and returns the cells that it takes. */
static int step(const char **text) {
    int32_t character;
    *text += utf8proc_iterate((const uint8_t *)*text, -1, &character);
    return utf8proc_charwidth(character);
}

static int width_of(const char *text) {
    int width = 0;
    while (*text) {
        width += step(&text);
    }
    return width;
}

struct table table_begin(const struct column *columns, size_t column_count) {
    struct table table = {columns, column_count};
    for (size_t i = 0; i < column_count; i++) {
        table_add(&table, "%s", columns[i].title);
    }
    return table;
}

void table_add(struct table *table, const char *format, ...) {
    table->cells = memory_grow(table->cells, &table->capacity, table->count + 1, sizeof *table->cells);
    va_list arguments;
    va_start(arguments, format);
    table->cells[table->count++] = format_printable(format, arguments);
    va_end(arguments);
}

void table_add_age(struct table *table, double seconds) {
    static const struct {
        double seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < 2 * units[unit].seconds) {
        unit++;
    }
    if (seconds > 0) {
        table_add(table, "%.0f%c", seconds / units[unit].seconds, units[unit].letter);
    } else {
        table_add(table, "-");
    }
}

/* Fills in `widths`, and returns how many columns are shown. */
static size_t fit(int *widths, const struct table *table, int width) {
    size_t shown = table->column_count;
    for (size_t i = 0; i < table->count; i++) {
        widths[i % shown] = MAX(widths[i % shown], width_of(table->cells[i]));
    }
    int needed = -GAP;
    for (size_t i = 0; i < shown; i++) {
        needed += MIN(widths[i], CUT_WIDTH) + GAP;
    }
    while (needed > width && shown > 1) {
        shown--;
        needed -= MIN(widths[shown], CUT_WIDTH) + GAP;
    }
    int spare = width - needed;
    for (size_t i = 0; i < shown; i++) {
        int extra = MIN(MAX(widths[i] - CUT_WIDTH, 0), spare);
        widths[i] = MIN(widths[i], CUT_WIDTH) + extra;
        spare -= extra;
    }
    return shown;
}

/* Names tend to differ at their ends. */
static void append_cell(struct buffer *out, const char *text, int width, bool to_the_right) {
    int used = width_of(text);
    bool is_cut = used > width;
    used += is_cut;
    while (used > width && *text) {
        used -= step(&text);
    }
    int padding = MAX(width - used, 0);
    buffer_format(out, "%*s%s%s%*s", to_the_right ? padding : 0, "", is_cut ? "…" : "", text,
                  to_the_right ? 0 : padding, "");
}

static void end_line(struct buffer *out) {
    while (out->length > 0 && out->data[out->length - 1] == ' ') {
        buffer_truncate(out, out->length - 1);
    }
    buffer_append_text(out, "\n");
}

void table_finish(struct table *table, struct buffer *out, int width) {
    int *widths = memory_new(table->column_count, sizeof *widths);
    size_t shown = fit(widths, table, width);
    for (size_t i = 0; i < table->count; i++) {
        size_t column = i % table->column_count;
        if (column < shown) {
            append_cell(out, table->cells[i], widths[column], table->columns[column].is_number);
            buffer_format(out, "%*s", GAP, "");
        }
        if (column + 1 == shown) {
            end_line(out);
        }
        free(table->cells[i]);
    }
    free(widths);
    free(table->cells);
}

void table_line(struct buffer *out, int width, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_printable(format, arguments);
    va_end(arguments);
    const char *end = text;
    for (const char *next = text; *next && (width -= step(&next)) >= 0;) {
        end = next;
    }
    buffer_append(out, text, end - text);
    end_line(out);
    free(text);
}
