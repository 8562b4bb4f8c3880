/* The format that a job holds its answer to: JSON, a regular expression or a choice. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

/* Holds the job to the JSON Schema in a file. Its `response_format` becomes null. */
bool job_format_set_schema(json_t *job, const char *path, struct error *error);

/* `members` is `,"name":value` for each of a job's fields. */
bool job_format_is_given(const struct buffer *members);

/* The message for such an answer, or a call, that ends in `length`. */
extern const char JOB_FORMAT_CUT_OFF[];
