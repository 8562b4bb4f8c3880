/* Publishes jobs and reads their streams. It gives each record to its job, picks one stream where Kafka has a
 * job twice, and notices the jobs that will never be answered. Every call and callback is on the link's loop.
 *
 *     job_client_open, reply_consumer_share or _follow, [job_client_recall], job_client_start
 *     then for each job: job_client_job, job_client_publish, the callbacks, job_client_forget */
#pragma once

#include "base/map.h"
#include "client/loss_watch.h"
#include "client/reply_consumer.h"
#include "kafka/producer.h"
#include "protocol/stream_record.h"

/* Its owner may use the first group of members. */
struct client_job {
    void *context;
    char *id;
    char origin[ORIGIN_SIZE]; /* of the stream that counts; if empty, the first that is seen */
    bool has_twin;            /* a record of another stream has come */
    size_t size;              /* as it was published */
    struct watched_job watched;
    struct outbox *outbox; /* NULL until it is published */

    struct job_client *client;
    char dropped_origin[ORIGIN_SIZE];
    bool has_fallen_back;
};

/* A callback may publish or forget any job. */
struct job_handler {
    /* A record of the job's stream, to which the reader's rule has yet to be applied. `is_fallback` if it
     * came on the tokens topic, since a worker could not write the reply topic. */
    void (*on_record)(void *context, struct client_job *job, const struct stream_record *record,
                      bool is_fallback);
    /* The broker has stored the job, or has refused it for good. */
    void (*on_published)(void *context, struct client_job *job, rd_kafka_resp_err_t refusal);
    /* It will not be answered unless it is published again. */
    void (*on_lost)(void *context, struct client_job *job);
    /* Once, when it proves that losses cannot be noticed. May be NULL. */
    void (*on_blind)(void *context, const char *remedy);

    /* For a client that keeps a queue full, so that its jobs wait as a rule:
     * - Only a silence of all its jobs makes it read the tokens topic.
     * - The first error there makes a job lost, since the reply topic may have been missing for a moment.
     * - Jobs carry what job_client_recall needs. */
    bool is_bulk;
};

/* Zeroed before job_client_open. Its owner may use `replies`. */
struct job_client {
    struct reply_consumer replies;

    const struct kafka_link *link;
    const struct job_handler *handler;
    void *context;
    struct map jobs; /* by id */
    struct loss_watch *losses;
    struct watch *timer;
    int64_t heard_ms; /* monotonic; when any job last had a record */
    int64_t latest_arrival_ms;
    int64_t recalled_since_ms;
};

/* The link has a producer, and outlives the client, as does the handler. `shared` is as reply_consumer_open
 * takes it. Call job_client_close whatever the result. That forgets every job. */
bool job_client_open(struct job_client *client, const struct kafka_link *link,
                     const struct reply_topic *shared, const struct job_handler *handler, void *context,
                     struct error *error);
void job_client_close(struct job_client *client);

/* Blocks, and looks in the requests topic for the jobs that a bulk client has published since a time of
 * job_client_since_ms. Those whose id begins with `prefix`, and for which `adopt` returns true, are in flight
 * again. */
bool job_client_recall(struct job_client *client, const char *prefix, int64_t since_ms,
                       bool (*adopt)(void *context, const char *id), void *context, struct error *error);

/* Records come from now on. */
void job_client_start(struct job_client *client);

/* The job of this id, which is made if there is none. */
struct client_job *job_client_job(struct job_client *client, const char *id);

/* `members` is the text between the braces of the job's JSON, with its id. If the client has a partition of a
 * shared topic, that address is added. Takes ownership of `headers`, which may be NULL. An outage is waited
 * out. */
void job_client_publish(struct client_job *job, const char *members, size_t length,
                        rd_kafka_headers_t *headers);

/* For a job that was published and that job_client_recall did not find: it may still be in its work topic. */
void job_client_presume(struct client_job *job);

/* Ignores the rest of the stream that counted, and takes that of another copy. A job can do so once;
 * after that this returns false. */
bool job_client_drop_stream(struct client_job *job);

/* Frees the job. It runs on, unless it is cancelled. */
void job_client_forget(struct client_job *job);

/* Asks the workers to cancel the jobs named `id`, or with an `origin` just that one. */
void job_client_cancel(const struct kafka_link *link, struct outbox *outbox, const char *id,
                       const char *origin);

/* By the brokers' clock, a time that no job yet to be published can come before; 0 until they have said one.
 */
int64_t job_client_since_ms(const struct job_client *client);
