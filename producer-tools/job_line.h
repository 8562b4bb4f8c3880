/* A job from a line of a user's file. Its values are copied as they were written. */
#pragma once

#include "producer-tools/lines.h"
#include "protocol/excerpt.h"

/* Checks that the latest line is a JSON object, which `object` then borrows. */
bool job_line_scan(struct excerpt *object, const struct lines *lines, struct error *error);

bool job_line_is_chat(const struct excerpt *object);

/* Appends `,"name":value` for each of the line's members and those of its `body`, and then for each of
 * `overrides`, which take the place of the line's. A null there only takes the line's away. */
void job_line_append_members(struct buffer *out, const struct excerpt *object, json_t *overrides);
