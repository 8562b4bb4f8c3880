/* A CSV file, row by row. Its header is the row near the top that has the wanted columns, and its delimiter
 * is the one under which there is such a row. */
#pragma once

#include <csv.h>
#include <jansson.h>

#include "producer-tools/shared/lines.h"

enum {
    CELL_GROWTH_BYTES = 256 << 10 /* libcsv's own step is 128 */
};

struct csv_reader {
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

/* `wanted` is an array of names. Call csv_reader_close whatever the result. */
bool csv_reader_open(struct csv_reader *csv_reader, struct lines *lines, const json_t *wanted,
                     struct error *error);

/* Goes back to before the first row under the header. */
void csv_reader_rewind(struct csv_reader *csv_reader);

/* Reads the next row that has any text. False at the end, or with a `fault`. */
bool csv_reader_next(struct csv_reader *csv_reader);

/* How many of the header's columns have a name, or a value in the latest row, or come before one that has. */
size_t csv_reader_width(const struct csv_reader *csv_reader);

/* The index of one of the wanted columns. */
size_t csv_reader_find_column(const struct csv_reader *csv_reader, const char *column);

/* Fails if the latest row has more cells than the header. */
bool csv_reader_check_width(const struct csv_reader *csv_reader, struct error *error);

/* Fails unless the latest row has text in this column. In a row with too many cells, only the first is known
 * to be in its place. */
bool csv_reader_check_cell(const struct csv_reader *csv_reader, size_t index, struct error *error);

/* Appends the latest row's cell in one of the wanted columns. */
bool csv_reader_append_cell(struct buffer *out, const struct csv_reader *csv_reader, const char *column,
                            struct error *error);

/* A new reference to the latest row's cells, with the spaces around them and their line ends as written. */
json_t *csv_reader_exact_cells(const struct csv_reader *csv_reader);

void csv_reader_close(struct csv_reader *csv_reader);
