#include "producer-tools/batch/sheet.h"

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
    add_text(text, length, ((struct sheet *)context)->cells);
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    ((struct sheet *)context)->row_ended = true;
}

/* Less the empty cells at its end. */
static size_t width_of(const json_t *cells) {
    size_t width = json_array_size(cells);
    while (width > 0 && json_string_length(json_array_get(cells, width - 1)) == 0) {
        width--;
    }
    return width;
}

static bool feed(struct sheet *sheet, const char *text, size_t length) {
    return csv_parse(&sheet->parser, text, length, add_cell, end_row, sheet) == length;
}

static bool fail(struct sheet *sheet, const char *cause) {
    return error_set(&sheet->fault, ERROR_SETUP, "the row on line %" PRId64 " %s", sheet->line, cause);
}

/* A stray quote is text in a row of one line. In a longer one it may have swallowed other rows. */
static bool read_row(struct sheet *sheet) {
    struct lines *lines = sheet->lines;
    json_array_clear(sheet->cells);
    sheet->line = lines->number + 1;
    sheet->row_ended = false;
    csv_set_opts(&sheet->parser, CSV_REPALL_NL);
    buffer_truncate(&sheet->text, 0);
    size_t size = 0;
    while (!sheet->row_ended && lines_next(lines)) {
        size += lines->text.length + 1;
        if (size > MAX_JOB_BYTES) {
            return fail(sheet, "is longer than 8 MiB: is a quote not closed?");
        }
        buffer_append(&sheet->text, buffer_text(&lines->text), lines->text.length);
        buffer_append_text(&sheet->text, lines->end);
        if (!feed(sheet, buffer_text(&lines->text), lines->text.length) || !feed(sheet, "\n", 1)) {
            break;
        }
        csv_set_opts(&sheet->parser, CSV_REPALL_NL | CSV_STRICT);
    }
    if (!sheet->row_ended && size > 0) {
        return fail(sheet, "opens a quote that is not closed; inside quotes, write a quote twice");
    }
    return sheet->row_ended;
}

bool sheet_next(struct sheet *sheet) {
    while (read_row(sheet)) {
        if (width_of(sheet->cells) > 0) {
            return true;
        }
    }
    return false;
}

static void restart(struct sheet *sheet, unsigned char delimiter) {
    csv_free(&sheet->parser);
    csv_init(&sheet->parser, 0);
    csv_set_delim(&sheet->parser, delimiter);
    csv_set_blk_size(&sheet->parser, CELL_GROWTH_BYTES);
    sheet->fault.code = ERROR_NONE;
    lines_rewind(sheet->lines);
}

void sheet_rewind(struct sheet *sheet) {
    lines_rewind(sheet->lines);
    while (sheet->lines->number < sheet->header_line - 1 && lines_next(sheet->lines)) {
    }
    read_row(sheet);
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
static void look_for_header(struct candidate *best, struct sheet *sheet, unsigned char delimiter,
                            const json_t *wanted) {
    restart(sheet, delimiter);
    for (int row = 0; row < HEADER_SEARCH_ROWS && sheet_next(sheet); row++) {
        size_t found = 0;
        for (size_t i = 0, index; i < json_array_size(wanted); i++) {
            found += find_column(&index, sheet->cells, json_string_value(json_array_get(wanted, i))) > 0;
        }
        size_t width = width_of(sheet->cells);
        if (found > best->found || (found == best->found && width > best->width)) {
            json_decref(best->cells);
            *best = (struct candidate){json_copy(sheet->cells), sheet->line, delimiter, found, width};
        }
    }
}

/* Without one wanted column the header is unknown, so any cell near the top may be the one that was meant. */
static bool report_no_header(struct sheet *sheet, const char *column, struct error *error) {
    json_t *names = json_array();
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        restart(sheet, *delimiter);
        for (int row = 0; row < HEADER_SEARCH_ROWS && sheet_next(sheet); row++) {
            json_array_extend(names, sheet->cells);
        }
    }
    columns_report_missing(column, names, error);
    json_decref(names);
    return false;
}

static bool check_header(const struct sheet *sheet, const json_t *wanted, struct error *error) {
    for (size_t i = 0, index; i < json_array_size(wanted); i++) {
        const char *name = json_string_value(json_array_get(wanted, i));
        size_t count = find_column(&index, sheet->header, name);
        if (count == 0) {
            return columns_report_missing(name, sheet->header, error);
        }
        if (count > 1) {
            return error_set(error, ERROR_SETUP, "line %" PRId64 " has %zu columns named \"%s\": rename some",
                             sheet->header_line, count, name);
        }
    }
    return true;
}

bool sheet_open(struct sheet *sheet, struct lines *lines, const json_t *wanted, struct error *error) {
    *sheet = (struct sheet){.lines = lines, .cells = json_array()};
    struct candidate best = {0};
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        look_for_header(&best, sheet, *delimiter, wanted);
    }
    sheet->header = best.cells;
    sheet->header_line = best.line;
    if (best.found == 0) {
        return report_no_header(sheet, json_string_value(json_array_get(wanted, 0)), error);
    }
    restart(sheet, json_array_size(best.cells) == 1 ? NO_DELIMITER : best.delimiter);
    sheet_rewind(sheet);
    return check_header(sheet, wanted, error);
}

size_t sheet_width(const struct sheet *sheet) {
    return MIN(MAX(width_of(sheet->header), width_of(sheet->cells)), json_array_size(sheet->header));
}

size_t sheet_find_column(const struct sheet *sheet, const char *column) {
    size_t index = 0;
    find_column(&index, sheet->header, column);
    return index;
}

bool sheet_check_width(const struct sheet *sheet, struct error *error) {
    size_t width = width_of(sheet->cells);
    return width <= json_array_size(sheet->header) ||
           error_set(error, ERROR_INVALID_REQUEST,
                     "the row has %zu cells and the header %zu: put quotes around text with the delimiter",
                     width, json_array_size(sheet->header));
}

bool sheet_check_cell(const struct sheet *sheet, size_t index, struct error *error) {
    const char *column = json_string_value(json_array_get(sheet->header, index));
    const json_t *cell = json_array_get(sheet->cells, index);
    if (index > 0 && !sheet_check_width(sheet, error)) {
        return false;
    }
    if (!cell) {
        return error_set(error, ERROR_INVALID_REQUEST, "the row ends before the column \"%s\"", column);
    }
    return text_is_valid(json_string_value(cell), json_string_length(cell)) ||
           error_set(error, ERROR_INVALID_REQUEST, "\"%s\" is not UTF-8: save the file as CSV UTF-8", column);
}

bool sheet_append_cell(struct buffer *out, const struct sheet *sheet, const char *column,
                       struct error *error) {
    size_t index = sheet_find_column(sheet, column);
    if (!sheet_check_cell(sheet, index, error)) {
        return false;
    }
    const json_t *cell = json_array_get(sheet->cells, index);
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

/* Read so, a row with a space outside a cell's quotes has other cells, and then those of `sheet` count. */
json_t *sheet_exact_cells(const struct sheet *sheet) {
    json_t *cells = json_array();
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, sheet->parser.delim_char);
    csv_set_blk_size(&parser, sheet->text.length + 1);
    csv_set_space_func(&parser, is_never_space);
    csv_parse(&parser, sheet->text.data, sheet->text.length, add_text, NULL, cells);
    csv_free(&parser);
    bool agree = json_array_size(cells) == json_array_size(sheet->cells);
    for (size_t i = 0; agree && i < json_array_size(cells); i++) {
        agree = differ_only_in_space(json_array_get(cells, i), json_array_get(sheet->cells, i));
    }
    if (!agree) {
        json_decref(cells);
    }
    return agree ? cells : json_incref(sheet->cells);
}

void sheet_close(struct sheet *sheet) {
    buffer_free(&sheet->text);
    csv_free(&sheet->parser);
    json_decref(sheet->header);
    json_decref(sheet->cells);
}
