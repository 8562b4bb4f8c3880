/* Reads stream records from chosen partitions, in no consumer group. Other records are passed over. */
#pragma once

#include "producer-tools/shared/sources.h"
#include "producer-tools/shared/stream_record.h"

/* Where streams go. */
struct reply_address {
    const char *topic; /* NULL: the tokens topic */
    int32_t partition; /* -1: all, since a stream's partition depends on how many there were when it began */
};

static const struct reply_address USUAL_ADDRESS = {.partition = -1};

enum reader_start {
    READER_FROM_START,
    READER_FROM_NOW,
};

enum reader_result {
    READER_RECORD,  /* for the caller to free; its `bytes` last until the next call */
    READER_NOTHING, /* none within a tenth of a second */
    READER_AT_END,  /* every partition has been read to its end, and one just now */
    READER_FAILED,
};

struct reader;

/* Blocks until the tokens topic exists. With an `id`, only that job's records are read. */
struct reader *reader_new(const struct kafka_settings *settings, const char *id, struct error *error);

/* Takes NULL. */
void reader_free(struct reader *reader);

const char *reader_topic(const struct reader *reader, struct reply_address address);

/* Each blocks for up to a second. */
bool reader_is_connected(struct reader *reader);
bool reader_can_follow(struct reader *reader, struct reply_address address);

/* For metadata and administration. reader_next may replace it. */
rd_kafka_t *reader_client(const struct reader *reader);

/* What it follows. */
struct sources *reader_sources(struct reader *reader);

/* Adds the partitions that are not being read yet. From now, it blocks until their offsets are fixed, so
 * that no record written after it returns is missed. Partitions that are added later are read too. */
bool reader_follow(struct reader *reader, struct reply_address address, enum reader_start start,
                   struct error *error);

/* For a topic or a partition that may appear later, and is then read from its start. */
void reader_expect(struct reader *reader, struct reply_address address);

/* From now, only the records whose key begins with `prefix` are read. It outlives the reader. */
void reader_select(struct reader *reader, const char *prefix);

/* Whenever its partitions are silent for some seconds, it also reads the tokens topic from this time of the
 * brokers' on, for the errors of jobs whose reply topic a worker could not write. */
void reader_watch_fallback(struct reader *reader, int64_t since_ms);

bool reader_key_begins(const rd_kafka_message_t *message, const char *prefix);

/* The message of the record that reader_next has just given, and whether reader_watch_fallback found it. */
const rd_kafka_message_t *reader_message(const struct reader *reader);
bool reader_is_fallback(const struct reader *reader);

/* Goes back to where each partition was first read. */
void reader_rewind(struct reader *reader);

enum reader_result reader_next(struct reader *reader, struct stream_record *record, struct error *error);
