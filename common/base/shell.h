/* Running an operator's command. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Blocks, from any thread. Appends the standard output of `sh -c command` to `out`; its errors go to ours.
 * Fails unless it exits with status 0 within the limits, and quotes neither the command nor its output. */
bool shell_read_output(struct buffer *out, const char *command, size_t max_bytes, int timeout_ms,
                       struct error *error);
