/* Writes many jobs and cancels, each at least once. It keeps every record until the broker has it, so that it
 * can start again with a new producer when the old has failed for good, or a topic has been made anew. */
#pragma once

#include "base/buffer.h"
#include "kafka/topics.h"

/* What the broker has said of a job. */
struct delivery {
    int64_t number;
    size_t size;
    bool is_too_large; /* if set, nothing below counts */
    int32_t partition;
    int64_t offset;
    int64_t timestamp_ms; /* in the topic */
    int64_t arrived_ms;   /* as struct watched_job has it */
};

struct job_writer;

/* Blocks until the topics exist. Records are gathered for `linger_ms` before they are sent. */
struct job_writer *job_writer_new(const struct kafka_settings *settings, const char *linger_ms,
                                  struct error *error);

/* Takes NULL. */
void job_writer_free(struct job_writer *writer);

/* To the requests or the control topic. Takes `value` over. `number` comes back in a job's delivery. */
void job_writer_send(struct job_writer *writer, enum topic_kind kind, int64_t number, const char *key,
                     struct buffer *value, int64_t reply_offset);

size_t job_writer_unsent_bytes(const struct job_writer *writer);

enum writer_result {
    WRITER_DELIVERY,
    WRITER_NOTHING,
    WRITER_FAILED, /* a record was refused for a reason that would hold for every other */
};

/* Takes in the broker's reports up to the next about a job, waiting up to `timeout_ms` for the first. */
enum writer_result job_writer_poll(struct job_writer *writer, struct delivery *delivery, int timeout_ms,
                                   struct error *error);

/* On each job: an offset of its reply partition that its stream cannot come before. */
extern const char REPLY_OFFSET_HEADER[];
