/* Reads a stretch of one partition. It blocks, so all but making, stopping and freeing it belongs to one
 * background thread. */
#pragma once

#include "kafka/kafka_message.h"
#include "kafka/link.h"

enum read_status {
    READ_COMPLETE,
    READ_INTERRUPTED,  /* the broker is unreachable; reading again goes on from there */
    READ_NO_PARTITION, /* the topic exists, with fewer */
    READ_IMPOSSIBLE,   /* the topic does not exist, or is not ours to read */
};

struct log_range {
    const char *topic;
    int32_t partition;
    int64_t position; /* the next offset to read; negative: that of the first record as late as `since_ms` */
    int64_t since_ms;
    int64_t end;     /* never past the log's end once it has been read */
    bool to_log_end; /* `end` is yet to be set to that, which is looked up before the position */
};

struct log_reader;

struct log_reader *log_reader_new(const struct kafka_link *link, struct error *error);

/* Makes a read that is under way, and any later one, end soon as interrupted. */
void log_reader_stop(struct log_reader *reader);
void log_reader_free(struct log_reader *reader);

/* Gives each record from the position up to the end to `on_record`, and moves the position. */
enum read_status log_reader_read(struct log_reader *reader, struct log_range *range,
                                 void (*on_record)(void *context, const struct kafka_message *message),
                                 void *context);
