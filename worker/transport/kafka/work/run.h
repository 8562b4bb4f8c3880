/* One job in this worker, from its record on the work topic to the acknowledgement of its `done`. */
#pragma once

#include "fleet/routing/routing.h"
#include "kafka/ledger.h"
#include "transport/kafka/work/cancels.h"
#include "transport/kafka/work/stream.h"
#include "transport/kafka/work/takeover.h"

enum run_state {
    RUN_QUEUED,         /* read ahead; any worker may still get it as new */
    RUN_CLAIMED,        /* in the ledger, and waiting for that to be committed */
    RUN_RECOVERING,     /* being taken over */
    RUN_WAITING,        /* it has a stream, and is not in the service */
    RUN_ACTIVE,         /* in the service */
    RUN_DEAD_LETTERING, /* its dead letter is on the way; its error follows */
    RUN_ENDED,          /* `done` is sent, or the job is on its way to another partition */
    RUN_HANDED_OVER,    /* left for the partition's next owner */
};

enum isolation {
    ISOLATION_NONE,
    ISOLATION_DUE, /* workers have died while they had this job, so it must run alone up to its next token */
    ISOLATION_RUNNING,
    ISOLATION_PASSED, /* and that is not acknowledged yet */
};

TAILQ_HEAD(run_list, run);

/* What a worker's runs share. */
struct runs {
    struct service *service;
    struct routing *routing;
    struct work_topics topics;
    bool retired;            /* the model is, so jobs that have not started are refused */
    bool partitions_changed; /* since the routing was told */
    struct streams streams;
    struct takeover *takeover;
    struct cancels *cancels;
    struct watch *advance_timer;
    int64_t isolation_began_ms; /* the present series of them; 0 for none */
    int64_t isolation_ended_ms;
    struct run_list claimed;    /* the oldest first */
    const struct run **blocked; /* [blocked_count] one for each reader that is away, as claims_park found */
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

    int64_t forwarded_ms; /* to this partition */
    int64_t since_ms;     /* its stream has no older record */
    bool was_handed_over; /* by an owner that released its partition */
    bool is_unstreamed;
    bool is_orphan;  /* its work topic has been deleted, so no other worker can take it over */
    bool is_parked;  /* it takes no room that other jobs could use (claims.h) */
    bool lacks_body; /* its request's value was freed when it was parked, and is yet to be read again */
    bool inherited;  /* an earlier owner had claimed it */
    bool begun;      /* as the ledger says */
    bool cancelled;
    enum isolation isolation;
    int64_t commit;          /* it may act once its partition has made this many commits; 0 asks for one */
    struct ledger_move move; /* unless the partition is NO_PARTITION, where it goes instead of running */

    int64_t opened_ms; /* on the monotonic clock */
    struct recovery *recovery;
    struct recovery *journal_recovery; /* beside that, for an unstreamed job */
    bool is_redirected;                /* its reader gets an error, in place of whatever the journal has */
    bool is_stripped;                  /* it has lost its metadata and headers, for that error to fit */
    bool has_asked_to_deliver;
    struct stream *stream;
    struct outbox *copy;         /* of the request, to the dead letters or to another partition */
    struct digest *block_hashes; /* [block_count] of its prompt, until routing has been told of it */
    size_t block_count;
    bool has_run; /* in this worker */
    bool has_survived;
    uint64_t handle;
};

/* Takes `job` and `request` over. */
struct run *run_new(struct runs *runs, enum priority priority, const struct kafka_message *message,
                    struct forward *job, struct kafka_record *request);
void run_free(struct run *run);

/* The job is only to be answered with this error, unless it has one already. */
void run_reject(struct run *run, enum error_code code, const char *reason);

void run_check_cancel(struct run *run);

/* Looks at the deadline, and whether the model is retired. */
void run_check_expiry(struct run *run);

/* Whether the job is only to be ended, which need not wait for room in the engine. */
bool run_must_abort(const struct run *run);

bool run_is_older(const struct run *run, const struct run *than);

void run_claim(struct run *run, int64_t since_ms);

/* For a job that is not in the service. */
void run_park(struct run *run);

/* From the job's record, or with NULL fails the job, since that is gone. */
void run_restore_body(struct run *run, const struct kafka_record *record);

/* Whether it has a token, or this worker has scored a text of it. */
bool run_has_progress(const struct run *run);

/* Whether its reader has some of its answer, and not all. */
bool run_has_delivered(const struct run *run);

/* Whether it can still go to another worker as a new job. */
bool run_is_movable(const struct run *run);

/* Makes a movable job a claimed one again, which is forwarded once that is committed. */
void run_plan_move(struct run *run, int32_t partition, int64_t sender, int64_t counter);

/* A commit in `epoch` lists the job, so it may write. */
void run_open(struct run *run, int64_t epoch);

/* Acts on whatever has happened: a finished takeover, a cancel, a refused record. `committed` says whether
 * the commit that it last asked for is stored. */
void run_advance(struct run *run, bool committed);

/* Its `done`, or its move, has been sent. */
void run_end(struct run *run);

/* Stops the job for the partition's next owner. Call it again, in place of run_advance, until it is idle. */
void run_hand_over(struct run *run);

bool run_is_idle(const struct run *run); /* it awaits nothing from Kafka */
bool run_is_finished(const struct run *run);

/* Being taken over (run_recovery.c). Finishing gives the job its stream, or ends it. */

void run_start_recovery(struct run *run, int64_t epoch);
bool run_is_recovered(const struct run *run);
void run_finish_recovery(struct run *run);
void run_drop_recovery(struct run *run);

/* For run_recovery.c. */

/* Whether its stream goes to another topic than the tokens topic. */
bool run_has_own_topic(const struct run *run);

/* Drops its stream, and makes it a claimed job again, to be taken over like another worker's. */
void run_take_over_again(struct run *run);

/* The job's own topic is of no use, so it is told so on the tokens topic. */
void run_redirect(struct run *run, rd_kafka_resp_err_t refusal, const char *cause, int64_t attempt);
void run_open_stream(struct run *run, struct history *history, int64_t attempt);

/* In the service (run_service.c). */

/* For a job that waits. It stays so if it lacks its body, or the profile that it is pinned to. */
void run_submit(struct run *run);

/* Takes an active job out of the service, to go on later by replay. */
void run_withdraw(struct run *run);

/* Tells the routing of the prompt, once it has been computed. */
void run_note_prompt(struct run *run);
