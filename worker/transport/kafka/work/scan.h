/* Reads some jobs' streams back from one partition. It blocks, so it runs off the loop. */
#pragma once

#include "base/map.h"
#include "kafka/log_reader.h"
#include "transport/kafka/work/buffered_answer.h"

struct scanned_stream {
    struct history history;
    bool begun;      /* it is known to have had a record */
    bool is_journal; /* the two fields below are filled only then */
    struct saved_parts parts;
    json_t *last_record; /* the one with `done`, or NULL */
};

/* Whether retention has removed some of the stream's records. */
bool scanned_stream_is_cut(const struct scanned_stream *stream);

/* Forgets what was read. */
void scanned_stream_free(struct scanned_stream *stream);

struct scan {
    struct log_range range;
    struct map ids;     /* of the streams, to skip other records without parsing them */
    struct map streams; /* origin and id to struct scanned_stream */
    enum read_status status;
};

void scan_add_stream(struct scan *scan, const char *id, const char *origin, struct scanned_stream *stream);

/* Adds the records of the range to their streams, and sets `status`. */
void scan_run(struct scan *scan, struct log_reader *reader);
