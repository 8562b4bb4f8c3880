/* The rows of the output. */
#pragma once

#include "producer-tools/batch/csv_rows.h"
#include "producer-tools/batch/input.h"
#include "protocol/reply.h"

/* A job's answer, as far as it has come. */
struct result {
    struct stream_decoder stream_decoder;
    struct reply reply;
};

/* What all rows of a run have in common. */
struct row_style {
    const char *run_name;       /* it is in OpenAI's ids */
    const struct csv_rows *csv; /* NULL for JSON lines */
    bool is_openai;
    bool has_schema; /* an answer is written as JSON, not as a string */
};

enum row_kind {
    ROW_ANSWER,
    ROW_CUT_OFF, /* an error too, though its job ran well */
    ROW_ERROR,
};

/* Appends the row and its newline, from the results of the line's jobs. Once for a line.
 * Unless it is an answer's, `cause` gets its line and error, for a message. */
enum row_kind row_write(struct buffer *out, struct error *cause, const struct row_style *style,
                        const struct line_info *line_info, const struct result *results, size_t count);
