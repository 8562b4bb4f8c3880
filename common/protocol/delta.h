/* The inverse of record_write, for the part of a record that is a choice's output. */
#pragma once

#include "records/record.h"

/* Appends the record's tokens, text, reasoning, calls, logprobs and scores, and takes its finish and stop
 * reason unless the delta has finished. Written again, they are the same JSON values, to the last digit.
 * Parse the record with JSON_ALLOW_NUL. A member of the wrong type counts as absent. */
void delta_read(struct delta *delta, const json_t *record);
