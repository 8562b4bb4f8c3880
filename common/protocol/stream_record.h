/* A record of a job's stream as every reader sees it, and the rule by which it counts. delta_read decodes the
 * output that it carries. schemas/stream-record.schema.json describes the JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SEQ_NONE = -1,
    ORIGIN_SIZE = 36
};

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
    int64_t seq; /* SEQ_NONE for a `resumed` record */
    int64_t index;
    bool done;
};

/* Borrows a parsed record, which may be NULL. A member that is absent, or of the wrong type, is 0 or NULL. */
struct stream_record stream_record_view(json_t *root);

/* Parses one. False if a member is missing, of the wrong type or out of range: anyone may write to the topic.
 */
bool stream_record_read(struct stream_record *record, const char *bytes, size_t size);
void stream_record_free(struct stream_record *record);

/* The exact reader's rule, for one job's stream. A record is dropped when it follows `done`, when its
 * `attempt` is below the highest seen, or when its `seq` is below the next one expected and it is not `done`:
 * librdkafka may write a record twice when a leader changes.
 *
 * A new attempt's first record after its `resumed` is never such a copy. If its `seq` goes back, the stream's
 * start was deleted from Kafka and the job has begun again, which counts as a gap.
 *
 * Zeroed before the first record. */
struct reader_rule {
    int64_t attempt;
    int64_t next_seq; /* set it to SEQ_NONE for a stream that is joined on its way */
    bool is_resuming; /* the latest record was an attempt's `resumed` */
    bool done;
    int64_t gap_count; /* records that count, and had another `seq` than was expected */
};

/* Whether the stream's next record counts. */
bool reader_rule_accept(struct reader_rule *rule, int64_t attempt, int64_t seq, bool done);
