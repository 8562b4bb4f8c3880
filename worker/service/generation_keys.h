/* The keys of transformers' generation_config.json that can change an answer. Any other is harmless: it says
 * how to compute, what else to return, or how to search with beams, or its limit is the job's to set. */
#pragma once

#include "service/defaults.h"

/* Applies those that a job has no field of that name for, and refuses those that cannot be applied. */
bool generation_keys_read(struct defaults *defaults, const json_t *source, struct error *error);

/* Adds to `out` those that are set. */
void generation_keys_write(json_t *out, const struct defaults *defaults);

/* Whether it is one of them. */
bool generation_keys_has(const char *name);

/* Appends ", NAME" for each that is applied. */
void generation_keys_list_applied(struct buffer *out);
