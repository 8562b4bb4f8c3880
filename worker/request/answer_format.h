/* The format that a job asks its answer's text to have. */
#pragma once

#include "protocol/field_values.h"

struct answer_format {
    json_t *source;      /* for grammar/grammar.h, and the caller's to release; NULL for free text */
    enum field_id field; /* that asked for it */
};

/* Reads response_format and structured_outputs from `values` [FIELD_COUNT] into a zeroed format. */
bool answer_format_read(struct answer_format *format, const struct json_slice *values, struct error *error);
