#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Fills `prompt` with `argument` as it is. For NULL or "-" it reads standard input, less a byte-order mark,
 * the CR of each CRLF, and one final line break. The prompt is UTF-8 and not empty. */
bool prompt_input_read(struct buffer *prompt, const char *argument, struct error *error);
