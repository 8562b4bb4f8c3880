/* A CSV file, row by row. Its header is the row near the top that has the wanted columns, and its delimiter
 * is the one under which there is such a row. */
#pragma once

#include <csv.h>
#include <jansson.h>

#include "producer-tools/lines.h"

enum {
    CELL_GROWTH_BYTES = 256 << 10 /* libcsv's own step is 128 */
};

struct sheet {
    struct lines *lines;
    struct csv_parser parser;
    json_t *header; /* the columns' names */
    int64_t header_line;

    json_t *cells;      /* of the latest row, as strings that may not be UTF-8 */
    struct buffer text; /* of that row, as the file has it */
    int64_t line;       /* where it begins */
    bool row_ended;
    struct error fault; /* unless ERROR_NONE, why the rest of the file cannot be read */
};

/* `wanted` is an array of names. Call sheet_close whatever the result. */
bool sheet_open(struct sheet *sheet, struct lines *lines, const json_t *wanted, struct error *error);

/* Goes back to before the first row under the header. */
void sheet_rewind(struct sheet *sheet);

/* Reads the next row that has any text. False at the end, or with a `fault`. */
bool sheet_next(struct sheet *sheet);

/* How many of the header's columns have a name, or a value in the latest row, or come before one that has. */
size_t sheet_width(const struct sheet *sheet);

/* The index of one of the wanted columns. */
size_t sheet_find_column(const struct sheet *sheet, const char *column);

/* Fails if the latest row has more cells than the header. */
bool sheet_check_width(const struct sheet *sheet, struct error *error);

/* Fails unless the latest row has text in this column. In a row with too many cells, only the first is known
 * to be in its place. */
bool sheet_check_cell(const struct sheet *sheet, size_t index, struct error *error);

/* Appends the latest row's cell in one of the wanted columns. */
bool sheet_append_cell(struct buffer *out, const struct sheet *sheet, const char *column,
                       struct error *error);

/* A new reference to the latest row's cells, with the spaces around them and their line ends as written. */
json_t *sheet_exact_cells(const struct sheet *sheet);

void sheet_close(struct sheet *sheet);
