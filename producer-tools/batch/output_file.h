/* The output file, which is also the record of what is done. One process has it at a time. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "producer-tools/batch/csv_rows.h"

struct output_file {
    const char *path;
    const struct csv_rows *csv; /* NULL for JSON lines; set before output_file_load */
    int descriptor;
    bool is_new;
    int64_t line_count; /* of the input */
    uint8_t *done;      /* a bit for each of its lines */
    int64_t row_count;
    int64_t failed_count;
};

/* Opens or creates the file, and locks it. Call output_file_close whatever the result. */
bool output_file_open(struct output_file *output, const char *path, int64_t line_count, struct error *error);
void output_file_close(struct output_file *output);

int64_t output_file_size(const struct output_file *output);

/* Reads the rows, and cuts off a last one that was not written whole. An empty CSV file gets its header. */
bool output_file_load(struct output_file *output, struct error *error);

/* False for a line that the input does not have. */
bool output_file_lacks(const struct output_file *output, int64_t line);

/* `row` begins with `{"line":N,`, or in CSV with N, and ends in a newline. */
bool output_file_write(struct output_file *output, int64_t line, const struct buffer *row, bool failed,
                       struct error *error);

/* Blocks until the rows are on the disk. */
bool output_file_sync(const struct output_file *output, struct error *error);

/* Each replaces the file in one step. The rows for lines after `last_line` stay. */
bool output_file_drop_failed(struct output_file *output, int64_t last_line, struct error *error);
bool output_file_sort(struct output_file *output, struct error *error);
