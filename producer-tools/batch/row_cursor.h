/* Reads an output's rows back, one at a time. */
#pragma once

#include <csv.h>
#include <stdint.h>
#include <stdio.h>

#include "producer-tools/batch/csv_rows.h"

struct row_cursor {
    struct buffer text;   /* the present row; empty after the last */
    off_t offset;         /* where it begins */
    int64_t lines_passed; /* of the output, up to there */
    int64_t line;         /* of the input, that it is for; 0 if it does not say */

    FILE *file;
    const struct csv_rows *csv;
    struct csv_parser parser;
    char *piece; /* one line of the row */
    size_t capacity;
    int64_t piece_count;
    size_t cell_count;
    size_t last_cell_length;
    bool is_whole;     /* it has its end */
    bool is_malformed; /* as CSV */
};

/* At the row that begins at `offset`. `csv` is NULL for JSON lines. */
struct row_cursor row_cursor_open(const char *path, const struct csv_rows *csv, off_t offset);
void row_cursor_step(struct row_cursor *cursor);

/* False unless it is a whole row. `failed` tells whether it is an error's. */
bool row_cursor_judge(const struct row_cursor *cursor, bool *failed);

/* Whether it is the start of a row, at the end of the file. */
bool row_cursor_is_torn(const struct row_cursor *cursor);

/* Returns whether all could be read. */
bool row_cursor_close(struct row_cursor *cursor);
