/* A job from a line of a user's file. Its values are copied as they were written. */
#pragma once

#include "producer-tools/shared/lines.h"
#include "protocol/json_slice.h"

/* Checks that the latest line is a JSON object, which `object` then borrows. It may have NaN and Infinity. */
bool job_line_scan(struct json_slice *object, const struct lines *lines, struct error *error);

/* After that has failed: makes an object, in `text`, of those members of the line that are whole and valid.
 */
void job_line_salvage(struct json_slice *object, struct buffer *text, const struct lines *lines);

bool job_line_is_nan(const struct json_slice *value);

/* Appends a line's value as compact, valid JSON: null for NaN or an absent value, and 1e999 for Infinity. */
void job_line_append_value(struct buffer *out, const struct json_slice *value);

/* The line's `body`, or the line itself if it has none. */
struct json_slice job_line_body(const struct json_slice *object);

bool job_line_is_chat(const struct json_slice *object);

/* Appends `,"name":value` for each of the line's members and those of its `body`, and then for each of
 * `overrides`, which take the place of the line's. A null there only takes the line's away.
 * NaN and Infinity become numbers out of any range, so that a worker refuses them where it uses them. */
void job_line_append_members(struct buffer *out, const struct json_slice *object, json_t *overrides);
