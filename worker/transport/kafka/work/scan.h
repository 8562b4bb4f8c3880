/* Reads some jobs' streams back from one partition. It blocks, so it runs off the loop. */
#pragma once

#include <stdatomic.h>

#include "base/map.h"
#include "protocol/history.h"
#include "transport/kafka/client.h"

struct scanned_stream {
    struct history history;
    bool begun; /* it is known to have had a record */
};

/* Whether retention has removed some of the stream's records. */
bool scanned_stream_is_cut(const struct scanned_stream *stream);

enum scan_status {
    SCAN_COMPLETE,
    SCAN_INTERRUPTED, /* the broker is away; running it again goes on from there */
    SCAN_IMPOSSIBLE,  /* the partition does not exist, or is not ours to read */
};

struct scan {
    const char *topic;
    int32_t partition;
    struct map ids;     /* of the streams, to pass over other records without parsing them */
    struct map streams; /* origin to struct scanned_stream */

    int64_t since_ms;
    int64_t position; /* negative: from `since_ms` */
    int64_t end;
    bool to_log_end; /* `end` is yet to be raised to that */
    enum scan_status status;
};

struct scanner {
    rd_kafka_t *client;
    const struct fingerprints *fingerprints;
    atomic_bool stopping;
};

rd_kafka_t *scan_client_new(const struct kafka_settings *settings, struct error *error);

/* Adds the records from `position` up to `end` to their streams' histories, and sets `status`. */
void scan_run(struct scan *scan, const struct scanner *scanner);
