/* The output's rows as CSV. The first column is the input's line, and the last is the error, if any. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

struct csv_rows {
    char delimiter;
    bool has_id;
    json_t *kept_places; /* of each kept column, by its name: its index among those */
    size_t column_count;
    struct buffer header; /* with its newline */
};

/* The keys of `kept_names` are the input's columns that rows carry. */
void csv_rows_start(struct csv_rows *csv, char delimiter, bool has_id, json_t *kept_names);
void csv_rows_free(struct csv_rows *csv);

/* Appends, with a newline, the row that `json` is in JSON lines. */
void csv_rows_write(struct buffer *out, const struct csv_rows *csv, const struct buffer *json);
