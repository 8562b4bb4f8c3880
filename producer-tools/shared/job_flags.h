/* A job's fields as flags, made from the table that the worker reads jobs by. */
#pragma once

#include "base/options.h"
#include "protocol/fields.h"

enum {
    JOB_FLAG_NAME_SIZE = 64
};

struct job_flags {
    struct option_spec specs[FIELD_COUNT + 1]; /* and --schema */
    char names[FIELD_COUNT][JOB_FLAG_NAME_SIZE];
};

/* The table points into `flags`. */
struct option_table job_flags_table(struct job_flags *flags);

/* Sets in `job` the fields whose flags were given. */
bool job_flags_apply(json_t *job, const struct options *options, struct error *error);
