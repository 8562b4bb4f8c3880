/* The members of a job that are none of JOB_FIELDS: each passes, is refused, or earns a warning. */
#pragma once

#include "protocol/fields.h"

/* Zeroed at first. When there are more than fit, the last line says so. */
struct warnings {
    char *lines[MAX_WARNINGS];
    size_t count;
};

/* `context` is the `struct warnings` to add to. */
bool unknown_fields_check(void *context, const char *name, const struct json_slice *value,
                          struct error *error);

/* Takes ownership of the line. It goes first, and so is never the one that does not fit. */
void warnings_add(struct warnings *warnings, char *line);

void warnings_free(struct warnings *warnings);
