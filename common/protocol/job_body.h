/* Finds a job's fields. The objects that other formats nest them in, such as a batch line's `body`, count as
 * part of the job itself. */
#pragma once

#include "protocol/fields.h"
#include "protocol/json_slice.h"

enum {
    MAX_MEMBERS = 1000,
    MAX_NAME_BYTES = 64,
};

/* Fails for a record that is too large, or no JSON object. */
bool members_scan_job(struct json_slice *job, const char *body, size_t length, struct error *error);

struct members {
    int field_count;                       /* only this many of JOB_FIELDS are looked for */
    struct json_slice values[FIELD_COUNT]; /* absent when null */

    /* Unless NULL, gets each other member that is not null, its name made printable and short. */
    bool (*on_other)(void *context, const char *name, const struct json_slice *value, struct error *error);
    void *context;
};

/* Reports the first problem, and still finds what values it can. */
bool members_find(struct members *members, const struct json_slice *job, struct error *error);

/* Whether a member of this name holds further fields. */
bool members_is_group(const char *name);
