/* Reads stream records from chosen partitions, in no consumer group. Other records are passed over. */
#pragma once

#include "producer-tools/stream.h"
#include "transport/kafka/client.h"

/* Where streams go. */
struct reply_address {
    const char *topic; /* NULL: the tokens topic */
    int32_t partition; /* -1: the one that the reader's id belongs on; without an id, all */
};

static const struct reply_address USUAL_ADDRESS = {.partition = -1};

enum reader_start {
    READER_FROM_START,
    READER_FROM_NOW,
};

enum reader_result {
    READER_RECORD,  /* for the caller to free; its `bytes` last until the next call */
    READER_NOTHING, /* none within a tenth of a second */
    READER_AT_END,  /* a partition has no more for now */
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

/* Adds the partitions that are not being read yet. From now, it blocks until their offsets are fixed, so
 * that no record written after it returns is missed. */
bool reader_follow(struct reader *reader, struct reply_address address, enum reader_start start,
                   struct error *error);

/* As connection_find_span. */
bool reader_find_span(struct reader *reader, int64_t *start, int64_t *end, const char *topic,
                      int32_t partition, struct error *error);

/* Adds one partition of a topic that exists, from `offset`. */
void reader_follow_from(struct reader *reader, struct reply_address address, int64_t offset);

/* From now, only the records whose key begins with `prefix` are read. It outlives the reader. */
void reader_select(struct reader *reader, const char *prefix);

/* Whenever its partitions are silent for some seconds, it also reads the tokens topic from this Unix time on,
 * for the errors of jobs whose reply topic a worker could not write. */
void reader_look_out(struct reader *reader, int64_t since_ms);

bool reader_key_begins(const rd_kafka_message_t *message, const char *prefix);

/* The offset of the record that reader_next has just given; -1 for one that reader_look_out found. */
int64_t reader_offset(const struct reader *reader);

/* Goes back to where each partition was first read. */
void reader_rewind(struct reader *reader);

enum reader_result reader_next(struct reader *reader, struct stream_record *record, struct error *error);
