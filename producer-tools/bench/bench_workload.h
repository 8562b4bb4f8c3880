/* The jobs of a benchmark, all made before the clock starts. */
#pragma once

#include "base/options.h"

struct workload {
    json_t *overrides; /* as job_line_append_members takes them */
    struct request {
        struct buffer members; /* `,"name":value` for each field */
        bool is_chat;
    } * requests;
    size_t count;
    size_t capacity;
};

/* Adds to a workload that has only its overrides the jobs that the options ask for. */
bool workload_fill(struct workload *workload, const struct options *options, struct error *error);
void workload_free(struct workload *workload);
