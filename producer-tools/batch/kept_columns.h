/* The input's columns that go into the output: those of --keep, or with --keep-all every one. */
#pragma once

#include "producer-tools/batch/batch_settings.h"
#include "producer-tools/batch/cells.h"

struct kept_columns {
    const struct batch_settings *settings;
    /* An object with a member for each column, in order. With --keep-all, a line of JSON goes into a row of
     * JSON as it is, so then there are none. */
    json_t *names;
    size_t unseen_count; /* of those of --keep, whose member is false until a row has it */
    struct error fault;  /* unless ERROR_NONE, why the input is to be refused */
};

/* Release `names` with json_decref. */
struct kept_columns kept_columns_start(const struct batch_settings *settings);

/* Takes each row of the input in turn. */
void kept_columns_scan(struct kept_columns *kept, const struct cells *cells);

/* Whether any further row can matter to that. */
bool kept_columns_want_rows(const struct kept_columns *kept);

/* After the survey: fails for a column that no row has, or for too many. */
bool kept_columns_check(const struct kept_columns *kept, struct error *error);

/* Appends a JSON object, or nothing if no column is kept. A cell that cannot be carried is null in it, and an
 * error. */
bool kept_columns_append(struct buffer *out, const struct kept_columns *kept, const struct cells *cells,
                         struct error *error);
