/* A job's chat messages, put in the one form that a template gets: a known role and a string of content. */
#pragma once

#include "protocol/values.h"

/* Into a `json_t *`, which the caller releases, on failure too. */
field_reader messages_read;

void messages_prepend_system(json_t *messages, const struct buffer *text);
