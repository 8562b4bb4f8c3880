/* The values of one row of the input, by column. In JSON, the column `a.b` is the member of that name, or
 * else the member `b` of `a`; `a.0` is the first item of an array. */
#pragma once

#include "producer-tools/batch/csv_reader.h"
#include "protocol/json_slice.h"

struct cells {
    const struct csv_reader *csv_reader; /* at the row; NULL for JSON lines */
    struct json_slice object;            /* of those */
};

/* Of JSON lines. Absent if the row lacks the column. */
struct json_slice cells_find(const struct cells *cells, const char *column);

/* Appends the value as a prompt has it. Both fail for one that is missing, null or NaN. */
bool cells_append_text(struct buffer *out, const struct cells *cells, const char *column,
                       struct error *error);
bool cells_append_json(struct buffer *out, const struct cells *cells, const char *column,
                       struct error *error);

/* Of JSON lines. Returns false, with an error that names the row's nearest column. */
bool cells_report_missing(const struct cells *cells, const char *column, struct error *error);
