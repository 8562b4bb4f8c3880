/* The rows of the output. */
#pragma once

#include "producer-tools/batch/input.h"
#include "protocol/reply.h"

/* A line's answer, as far as it has come. */
struct result {
    struct reading reading;
    struct reply reply;
};

/* Appends the row and its newline, and returns whether it is an error's. `run_name` is in OpenAI's ids. */
bool row_write(struct buffer *out, const struct label *label, const struct result *result, bool is_openai,
               const char *run_name);
