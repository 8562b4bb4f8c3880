/* Many jobs in flight at once. Each has a number, and its id is the job client's name and that number. */
#pragma once

#include "producer-tools/shared/reader.h"

enum {
    JOB_CLIENT_NAME_SIZE = 48
};

struct job_client;

/* Writes KIND-RANDOM. */
void job_client_random_name(char name[JOB_CLIENT_NAME_SIZE], const char *kind);

/* Blocks until the topics exist. Jobs are gathered for `linger_ms` before they are sent. `reply_partition` is
 * that of an earlier job client of this name, or negative. */
struct job_client *job_client_new(const struct kafka_settings *settings, const char *name,
                                  const char *linger_ms, int32_t reply_partition, struct error *error);

/* Takes NULL. */
void job_client_free(struct job_client *job_client);

int32_t job_client_reply_partition(const struct job_client *job_client);

/* By the brokers' clock, a time that no job yet to be published can come before; 0 until they have said one.
 */
int64_t job_client_since_ms(const struct job_client *job_client);

/* Before the first job_client_next. Looks in the requests topic for the jobs that a job client of this name
 * has published since such a time. Those for which `adopt` returns true are in flight again. */
bool job_client_recall(struct job_client *job_client, int64_t since_ms,
                       bool (*adopt)(void *context, int64_t number), void *context, struct error *error);

/* After that, for one that was published and not found: it may still wait in its work topic. */
void job_client_presume(struct job_client *job_client, int64_t number);

/* Sets to null, in a job's overrides, the fields that job_client_publish writes. */
void job_client_reserve_fields(json_t *overrides);

/* False while too many bytes wait for the broker, or answers have nowhere to go. */
bool job_client_has_room(const struct job_client *job_client);

/* `members` is `,"name":value` for each field. Waits out any outage, in the background. */
void job_client_publish(struct job_client *job_client, int64_t number, const struct buffer *members);
void job_client_cancel(struct job_client *job_client, int64_t number);

/* The job needs no more records. */
void job_client_forget(struct job_client *job_client, int64_t number);

/* The next job that will never be answered unless it is published again, if there is one. */
bool job_client_take_lost(struct job_client *job_client, int64_t *number);

/* Whether the broker has all that was published and cancelled, and the same as a wait. */
bool job_client_is_flushed(const struct job_client *job_client);
bool job_client_flush(struct job_client *job_client, int timeout_ms, struct error *error);

/* As reader_next, with the number of the record's job. A job that Kafka has refused for its size gets a last
 * record with an error, as a worker would write it. */
enum reader_result job_client_next(struct job_client *job_client, int64_t *number,
                                   struct stream_record *record, struct error *error);

/* Says what a silence may be due to. */
void job_client_note_silence(struct job_client *job_client);
