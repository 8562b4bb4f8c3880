/* A command's many jobs in flight. Each has a number, and its id is the run's name and that number. Their
 * streams come on a partition of NS.tokens.batch. */
#pragma once

#include "base/buffer.h"
#include "client/job_client.h"
#include "producer-tools/shared/session.h"

enum {
    RUN_NAME_SIZE = 48
};

/* Called during session_step. Each may forget the job, or fail the session's link. */
struct bulk_handler {
    void (*on_record)(void *context, int64_t number, const struct stream_record *record);
    /* Kafka has refused the job for its size. */
    void (*on_refused)(void *context, int64_t number, const struct error *cause);
    /* It will not be answered unless it is published again. */
    void (*on_lost)(void *context, int64_t number);
};

/* Zeroed before bulk_client_open. Call job_client_start once any earlier jobs have been recalled. */
struct bulk_client {
    struct session session;
    struct job_client jobs;
    char *prefix; /* of the ids */
    const struct bulk_handler *handler;
    void *context;
    bool is_ending; /* the handler is called no more */
};

/* Writes KIND-RANDOM. */
void bulk_client_random_name(char name[RUN_NAME_SIZE], const char *kind);

/* Sets to null, in a job's overrides, the fields that bulk_client_publish writes. */
void bulk_client_reserve_fields(json_t *overrides);

struct bulk_settings {
    const struct kafka_settings *kafka;
    const char *name;
    const char *linger_ms;   /* for how long jobs are gathered before they are sent */
    int32_t reply_partition; /* that of an earlier run of this name, or negative */
    const struct bulk_handler *handler;
    void *context;
};

/* Blocks until the topics exist. Call bulk_client_close whatever the result. */
bool bulk_client_open(struct bulk_client *client, const struct bulk_settings *settings, struct error *error);
void bulk_client_close(struct bulk_client *client);

/* As job_client_job, and the number in such a job's id. */
struct client_job *bulk_client_job(struct bulk_client *client, int64_t number);
int64_t bulk_client_number(const struct bulk_client *client, const char *id);

/* False while too many bytes wait for the broker, or answers have nowhere to go. */
bool bulk_client_has_room(const struct bulk_client *client);

/* `members` is `,"name":value` for each field. */
void bulk_client_publish(struct bulk_client *client, int64_t number, const struct buffer *members);
void bulk_client_cancel(struct bulk_client *client, int64_t number);

/* Whether the broker has all that was published and cancelled. */
bool bulk_client_is_flushed(const struct bulk_client *client);

/* Waits for that, at the end of a run: it calls the handler no more. */
bool bulk_client_finish(struct bulk_client *client, int timeout_ms, struct error *error);

/* Says what a silence may be due to. */
void bulk_client_note_silence(const struct bulk_client *client);
