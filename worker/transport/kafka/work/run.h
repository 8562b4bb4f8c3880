/* A run is one job's state machine in this worker: from its record on the work topic to the acknowledgement
 * of its `done` record. */
#pragma once

#include "fleet/routing/routing.h"
#include "kafka/kafka_message.h"
#include "kafka/ledger.h"
#include "transport/kafka/work/cancels.h"
#include "transport/kafka/work/stream.h"
#include "transport/kafka/work/takeover.h"

enum run_state {
    RUN_QUEUED,         /* prefetched; not in the ledger, so the next owner would see it as new */
    RUN_CLAIMED,        /* in the ledger, and waiting for that to be committed */
    RUN_RECOVERING,     /* being taken over */
    RUN_WAITING,        /* it has a stream, and is not in the service */
    RUN_ACTIVE,         /* in the service */
    RUN_DEAD_LETTERING, /* its dead letter is in flight; its error follows */
    RUN_ENDED,          /* `done` is sent, or the job is on its way to another partition */
    RUN_HANDED_OVER,    /* left for the partition's next owner */
};

/* Poison isolation. A job that was in flight during repeated crashes runs alone until its next token. If it
 * keeps crashing workers even so, it is dead-lettered. */
enum isolation {
    ISOLATION_NONE,
    ISOLATION_DUE,
    ISOLATION_RUNNING,
    ISOLATION_PASSED, /* but the record that says so is not acknowledged yet */
};

TAILQ_HEAD(run_list, run);

/* What a worker's runs share. */
struct runs {
    struct service *service;
    struct routing *routing;
    struct work_topics topics;
    bool retired;            /* the model is retired: jobs that have not started are rejected */
    bool partitions_changed; /* since the routing was told */
    struct streams streams;
    struct takeover *takeover;
    struct cancels *cancels;
    struct watch *advance_timer;
    int64_t isolation_began_ms; /* of the present isolation turn; 0 for none */
    int64_t isolation_ended_ms;
    LIST_HEAD(, work_partition) partitions;
    int slots;                  /* how many sequences the engine runs at once */
    struct run_list claimed;    /* the oldest first */
    const struct run **blocked; /* [blocked_count] one for each blocked destination */
    size_t blocked_count;
    size_t blocked_capacity;
    int64_t takeovers;
    int64_t moves;
};

struct run {
    TAILQ_ENTRY(run) in_partition;
    TAILQ_ENTRY(run) in_claimed;
    struct runs *shared;
    enum run_state state;
    enum priority priority;
    int32_t partition;
    int64_t offset;
    struct forward job;
    struct kafka_record request;
    struct job_body *body; /* owns the request's value; NULL from parking until it is fetched again */

    int64_t forwarded_ms; /* when it was written to this partition */
    int64_t since_ms;     /* its stream has no older record */
    bool was_handed_over; /* by an owner that released its partition */
    bool is_unstreamed;
    bool is_orphan; /* its work topic has been deleted, so no other worker can take it over */
    bool is_parked; /* it does not count against the claim capacity (admission.h) */
    bool inherited; /* an earlier owner had claimed it */
    bool begun;     /* its reader is known to have a record; stored in the ledger */
    bool cancelled;
    enum isolation isolation;
    int64_t commit;          /* the partition's commit that it waits for, by count; 0 requests one */
    struct ledger_move move; /* where it is forwarded instead of running; or NO_PARTITION */

    int64_t opened_ms; /* on the monotonic clock */
    struct recovery *recovery;
    struct recovery *journal_recovery; /* an unstreamed job has both */
    bool is_redirected;                /* its stream is replaced by an error (run_redirect) */
    bool is_stripped;                  /* of its metadata and headers, so that the error fits */
    bool has_asked_to_deliver;
    struct stream *stream;
    struct outbox *copy;         /* sends the request to the dead-letter topic, or moves it */
    struct digest *block_hashes; /* [block_count] of its prompt, until routing has been told of it */
    size_t block_count;
    bool has_run; /* in this worker */
    bool has_survived;
};

/* Takes ownership of `job` and `request`. */
struct run *run_new(struct runs *runs, enum priority priority, const struct kafka_message *message,
                    struct forward *job, struct kafka_record *request);
void run_free(struct run *run);

void run_check_cancel(struct run *run);

/* Rejects the job if its model is retired, or if its deadline has passed before it has a stream. From then
 * on its lifecycle has the deadline. */
void run_check_expiry(struct run *run);

/* Whether it is cancelled or rejected. Ending it then needs no slot in the engine. */
bool run_must_abort(const struct run *run);

bool run_is_older(const struct run *run, const struct run *than);

void run_claim(struct run *run, int64_t since_ms);

/* For a job that is not in the service. */
void run_park(struct run *run);

/* Gives a parked job its body back. NULL means that the record is gone, and rejects the job. */
void run_restore_body(struct run *run, const struct kafka_record *record);

/* Whether it has a token, or this worker has made a partial result of it. */
bool run_has_progress(const struct run *run);

/* Whether its reader has a partial answer. */
bool run_has_delivered(const struct run *run);

/* Whether it can still go to another worker as a new job. */
bool run_is_movable(const struct run *run);

/* Withdraws a movable job. It is forwarded to `partition` once a commit has stored the move. */
void run_plan_move(struct run *run, int32_t partition, int64_t sender, int64_t counter);

/* Call it once a commit of `epoch` lists the job. Only from then on may the job write records. */
void run_open(struct run *run, int64_t epoch);

/* Acts on whatever has happened: a finished takeover, a cancel, a refused record. `committed` says whether
 * the commit that it last asked for is stored. */
void run_advance(struct run *run, bool committed);

/* Stops the job for the partition's next owner. Call it again, in place of run_advance, until it is idle. */
void run_hand_over(struct run *run);

bool run_is_idle(const struct run *run); /* no takeover or acknowledgement is pending */
bool run_is_finished(const struct run *run);

/* Submits a RUN_WAITING job to the service. It keeps waiting if it lacks its body, or its pinned profile. */
void run_submit(struct run *run);

/* Takes an active job out of the service, to go on later by replay. */
void run_withdraw(struct run *run);

/* Writes a request to the dead-letter topic, byte for byte, with the reason in a header. */
void dead_letter_send(const struct kafka_link *link, struct outbox *outbox,
                      const struct kafka_record *request, const char *reason);
