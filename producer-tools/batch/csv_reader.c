#include "producer-tools/batch/csv_reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "producer-tools/batch/columns.h"
#include "protocol/envelope.h"

enum {
    HEADER_SEARCH_ROWS = 20,
    MAX_CELLS = 20000,
    NO_DELIMITER = 0xFF /* no byte of UTF-8; for a single column, whose cells may have commas unquoted */
};

static const char DELIMITERS[] = ",;\t|";

static void add_text(void *text, size_t length, void *cells) {
    if (json_array_size(cells) <= MAX_CELLS) {
        json_array_append_new(cells, json_stringn_nocheck(text ? text : "", length));
    }
}

static void add_cell(void *text, size_t length, void *context) {
    add_text(text, length, ((struct csv_reader *)context)->cells);
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    ((struct csv_reader *)context)->row_ended = true;
}

/* Less the empty cells at its end. */
static size_t width_of(const json_t *cells) {
    size_t width = json_array_size(cells);
    while (width > 0 && json_string_length(json_array_get(cells, width - 1)) == 0) {
        width--;
    }
    return width;
}

static bool feed(struct csv_reader *csv_reader, const char *text, size_t length) {
    return csv_parse(&csv_reader->parser, text, length, add_cell, end_row, csv_reader) == length;
}

static bool fail(struct csv_reader *csv_reader, const char *cause) {
    return error_set(&csv_reader->fault, ERROR_SETUP, "the row on line %" PRId64 " %s", csv_reader->line,
                     cause);
}

/* A stray quote is text in a row of one line. In a longer one it may have swallowed other rows. */
static bool read_row(struct csv_reader *csv_reader) {
    struct lines *lines = csv_reader->lines;
    json_array_clear(csv_reader->cells);
    csv_reader->line = lines->number + 1;
    csv_reader->row_ended = false;
    csv_set_opts(&csv_reader->parser, CSV_REPALL_NL);
    buffer_truncate(&csv_reader->text, 0);
    size_t size = 0;
    while (!csv_reader->row_ended && lines_next(lines)) {
        size += lines->text.length + 1;
        if (size > MAX_JOB_BYTES) {
            return fail(csv_reader, "is longer than 8 MiB: is a quote not closed?");
        }
        buffer_append(&csv_reader->text, buffer_text(&lines->text), lines->text.length);
        buffer_append_text(&csv_reader->text, lines->end);
        if (!feed(csv_reader, buffer_text(&lines->text), lines->text.length) || !feed(csv_reader, "\n", 1)) {
            break;
        }
        csv_set_opts(&csv_reader->parser, CSV_REPALL_NL | CSV_STRICT);
    }
    if (!csv_reader->row_ended && size > 0) {
        return fail(csv_reader, "opens a quote that is not closed; inside quotes, write a quote twice");
    }
    return csv_reader->row_ended;
}

bool csv_reader_next(struct csv_reader *csv_reader) {
    while (read_row(csv_reader)) {
        if (width_of(csv_reader->cells) > 0) {
            return true;
        }
    }
    return false;
}

static void restart(struct csv_reader *csv_reader, unsigned char delimiter) {
    csv_free(&csv_reader->parser);
    csv_init(&csv_reader->parser, 0);
    csv_set_delim(&csv_reader->parser, delimiter);
    csv_set_blk_size(&csv_reader->parser, CELL_GROWTH_BYTES);
    csv_reader->fault.code = ERROR_NONE;
    lines_rewind(csv_reader->lines);
}

void csv_reader_rewind(struct csv_reader *csv_reader) {
    lines_rewind(csv_reader->lines);
    while (csv_reader->lines->number < csv_reader->header_line - 1 && lines_next(csv_reader->lines)) {
    }
    read_row(csv_reader);
}

static size_t count_matches(size_t *index, const json_t *cells, const char *name,
                            int (*compare)(const char *, const char *)) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(cells); i++) {
        if (compare(json_string_value(json_array_get(cells, i)), name) == 0) {
            *index = i;
            count++;
        }
    }
    return count;
}

/* How many cells have the name, in any case if none has it exactly. `index` gets the last. */
static size_t find_column(size_t *index, const json_t *cells, const char *name) {
    size_t count = count_matches(index, cells, name, strcmp);
    return count > 0 ? count : count_matches(index, cells, name, strcasecmp);
}

struct candidate {
    json_t *cells;
    int64_t line;
    unsigned char delimiter;
    size_t found; /* of the wanted columns */
    size_t width;
};

/* The best has the most wanted columns, then the most columns, and comes first. */
static void look_for_header(struct candidate *best, struct csv_reader *csv_reader, unsigned char delimiter,
                            const json_t *wanted) {
    restart(csv_reader, delimiter);
    for (int row = 0; row < HEADER_SEARCH_ROWS && csv_reader_next(csv_reader); row++) {
        size_t found = 0;
        for (size_t i = 0, index; i < json_array_size(wanted); i++) {
            found += find_column(&index, csv_reader->cells, json_string_value(json_array_get(wanted, i))) > 0;
        }
        size_t width = width_of(csv_reader->cells);
        if (found > best->found || (found == best->found && width > best->width)) {
            json_decref(best->cells);
            *best =
                (struct candidate){json_copy(csv_reader->cells), csv_reader->line, delimiter, found, width};
        }
    }
}

/* Without one wanted column the header is unknown, so any cell near the top may be the one that was meant. */
static bool report_no_header(struct csv_reader *csv_reader, const char *column, struct error *error) {
    json_t *names = json_array();
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        restart(csv_reader, *delimiter);
        for (int row = 0; row < HEADER_SEARCH_ROWS && csv_reader_next(csv_reader); row++) {
            json_array_extend(names, csv_reader->cells);
        }
    }
    columns_report_missing(column, names, error);
    json_decref(names);
    return false;
}

static bool check_header(const struct csv_reader *csv_reader, const json_t *wanted, struct error *error) {
    for (size_t i = 0, index; i < json_array_size(wanted); i++) {
        const char *name = json_string_value(json_array_get(wanted, i));
        size_t count = find_column(&index, csv_reader->header, name);
        if (count == 0) {
            return columns_report_missing(name, csv_reader->header, error);
        }
        if (count > 1) {
            return error_set(error, ERROR_SETUP, "line %" PRId64 " has %zu columns named \"%s\": rename some",
                             csv_reader->header_line, count, name);
        }
    }
    return true;
}

bool csv_reader_open(struct csv_reader *csv_reader, struct lines *lines, const json_t *wanted,
                     struct error *error) {
    *csv_reader = (struct csv_reader){.lines = lines, .cells = json_array()};
    struct candidate best = {0};
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        look_for_header(&best, csv_reader, *delimiter, wanted);
    }
    csv_reader->header = best.cells;
    csv_reader->header_line = best.line;
    if (best.found == 0) {
        return report_no_header(csv_reader, json_string_value(json_array_get(wanted, 0)), error);
    }
    restart(csv_reader, json_array_size(best.cells) == 1 ? NO_DELIMITER : best.delimiter);
    csv_reader_rewind(csv_reader);
    return check_header(csv_reader, wanted, error);
}

size_t csv_reader_width(const struct csv_reader *csv_reader) {
    return MIN(MAX(width_of(csv_reader->header), width_of(csv_reader->cells)),
               json_array_size(csv_reader->header));
}

size_t csv_reader_find_column(const struct csv_reader *csv_reader, const char *column) {
    size_t index = 0;
    find_column(&index, csv_reader->header, column);
    return index;
}

bool csv_reader_check_width(const struct csv_reader *csv_reader, struct error *error) {
    size_t width = width_of(csv_reader->cells);
    return width <= json_array_size(csv_reader->header) ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the row has %zu cells and the header %zu: put quotes around text with the delimiter",
                     width, json_array_size(csv_reader->header));
}

bool csv_reader_check_cell(const struct csv_reader *csv_reader, size_t index, struct error *error) {
    const char *column = json_string_value(json_array_get(csv_reader->header, index));
    const json_t *cell = json_array_get(csv_reader->cells, index);
    if (index > 0 && !csv_reader_check_width(csv_reader, error)) {
        return false;
    }
    if (!cell) {
        return error_set(error, ERROR_INVALID_REQUEST, "the row ends before the column \"%s\"", column);
    }
    return text_is_valid(json_string_value(cell), json_string_length(cell)) ||
           error_set(error, ERROR_INVALID_REQUEST, "\"%s\" is not UTF-8: save the file as CSV UTF-8", column);
}

bool csv_reader_append_cell(struct buffer *out, const struct csv_reader *csv_reader, const char *column,
                            struct error *error) {
    size_t index = csv_reader_find_column(csv_reader, column);
    if (!csv_reader_check_cell(csv_reader, index, error)) {
        return false;
    }
    const json_t *cell = json_array_get(csv_reader->cells, index);
    buffer_append(out, json_string_value(cell), json_string_length(cell));
    return true;
}

static int is_never_space(unsigned char byte) {
    (void)byte;
    return false;
}

static bool differ_only_in_space(const json_t *left, const json_t *right) {
    const char *one = json_string_value(left);
    const char *other = json_string_value(right);
    for (;; one++, other++) {
        one += strspn(one, " \t\r\n");
        other += strspn(other, " \t\r\n");
        if (!*one || *one != *other) {
            return *one == *other;
        }
    }
}

/* Read so, a row with a space outside a cell's quotes has other cells, and then those of `csv_reader` count.
 */
json_t *csv_reader_exact_cells(const struct csv_reader *csv_reader) {
    json_t *cells = json_array();
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, csv_reader->parser.delim_char);
    csv_set_blk_size(&parser, csv_reader->text.length + 1);
    csv_set_space_func(&parser, is_never_space);
    csv_parse(&parser, csv_reader->text.data, csv_reader->text.length, add_text, NULL, cells);
    csv_free(&parser);
    bool agree = json_array_size(cells) == json_array_size(csv_reader->cells);
    for (size_t i = 0; agree && i < json_array_size(cells); i++) {
        agree = differ_only_in_space(json_array_get(cells, i), json_array_get(csv_reader->cells, i));
    }
    if (!agree) {
        json_decref(cells);
    }
    return agree ? cells : json_incref(csv_reader->cells);
}

void csv_reader_close(struct csv_reader *csv_reader) {
    buffer_free(&csv_reader->text);
    csv_free(&csv_reader->parser);
    json_decref(csv_reader->header);
    json_decref(csv_reader->cells);
}
