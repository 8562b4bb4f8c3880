/* Jobs' names and streams as the commands take them from a user, and tell of them. */
#pragma once

#include "base/buffer.h"
#include "producer-tools/shared/console.h"
#include "protocol/stream_record.h"

/* Appends "CODE: MESSAGE", and returns true, if the record has an error. */
bool stream_text_append_error(struct buffer *out, const struct stream_record *record);

/* Whether the record counts, under the exact reader's rule. Warns of a gap. */
bool stream_text_accept(struct reader_rule *rule, const struct stream_record *record,
                        struct console *console);

/* Checks a job's id, and its origin unless that is NULL. */
bool stream_text_check_name(const char *id, const char *origin, struct error *error);
