/* Stream records as a reader sees them, and its place in one stream. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "kafka/kafka_record.h"
#include "producer-tools/shared/console.h"
#include "protocol/reader_rule.h"

struct stream_record {
    json_t *root; /* owns the strings, but for `bytes` */
    const char *bytes;
    size_t size;
    const char *id;
    const char *origin;
    const char *text;
    size_t text_length;
    const char *reasoning; /* NULL if its length is 0 */
    size_t reasoning_length;
    const char *finish_reason; /* or NULL */
    int64_t attempt;
    int64_t seq; /* or SEQ_NONE */
    int index;
    bool done;
};

/* False for bytes that are no stream record; anyone may write to the topic. */
bool stream_record_read(struct stream_record *record, const char *bytes, size_t size);
void stream_record_free(struct stream_record *record);

/* Appends "CODE: MESSAGE", and returns true, if the record has an error. */
bool stream_record_describe_error(struct buffer *out, const struct stream_record *record);

/* Whether the record counts, under the exact reader's rule. Warns of a gap. */
bool stream_record_accept(struct reader_rule *rule, const struct stream_record *record,
                          struct console *console);

/* Checks a job's id, and its origin unless that is NULL, as a user gave them. */
bool stream_check_name(const char *id, const char *origin, struct error *error);
