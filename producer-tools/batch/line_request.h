/* A line without a template: a job, or a request that is read as the HTTP server reads one to its `url`. */
#pragma once

#include "producer-tools/batch/line_info.h"

/* Adds the line's jobs, with `overrides` as job_line_append_members takes them. A request gives
 * `line_info` its endpoint and responder. */
bool line_request_compose(struct line_jobs *jobs, struct line_info *line_info, const struct json_slice *line,
                          json_t *overrides, const char *run_name, struct error *error);
