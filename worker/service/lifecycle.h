/* A job from its first submission to its end, for every transport: its deadline, progress, usage and
 * warnings.
 *
 *     resume -> accepted -> outputs ... -> the last output, or an error
 *        ^                     |
 *        `------- pause <------'
 *
 * A paused job takes no room in the engine. It resumes exactly, by replaying the tokens in its history. Every
 * call and callback is on the loop's thread. */
#pragma once

#include "protocol/stream_decoder.h"
#include "records/history.h"
#include "service/service.h"

struct deadline {
    int64_t at_ms;                    /* 0 for none */
    const char *message;              /* of the error; it outlives the job */
    int64_t (*now_ms)(void *context); /* the clock of `at_ms`, given the job's context; NULL is monotonic */
};

/* A zeroed one is a new job that is paused. It must not be moved once it has a deadline or was resumed. */
struct lifecycle {
    /* The owner sets these before it resumes the job. */
    struct service *service;
    struct submission submission; /* but for the progress and `waited_ms` */
    /* As the service's, but on_accepted may be NULL and must not free the job. It comes after each resume,
     * with `is_accepted` still false the first time. The other callbacks find the history up to date. */
    struct job_callbacks callbacks;
    void *context;

    struct history history; /* what the job has made so far; a takeover starts with what it read back */
    struct outcome outcome; /* the error is the owner's to set */
    bool is_accepted;
    bool has_answered;     /* with more than a report of its prompt */
    uint64_t handle;       /* 0 while it is paused */
    struct job_body *body; /* for lifecycle_start, and freed with the job; or NULL */
    struct deadline deadline;
    struct watch *deadline_timer;
};

/* Call it at most once. At the deadline the job is stopped, and on_error gets ERROR_DEADLINE_EXCEEDED from
 * the loop. That holds until lifecycle_free, for a paused job too. */
void lifecycle_set_deadline(struct lifecycle *job, struct event_base *loop, struct deadline deadline);

/* Resumes a new job whose client waits on a connection. It arrives now, and has a random default seed. */
void lifecycle_start(struct lifecycle *job, enum priority priority, int adapter);

/* For a job that has not ended; does nothing unless it is paused. `now_ms` is Unix time, by the clock of the
 * submission's `published_ms`. */
void lifecycle_resume(struct lifecycle *job, int64_t now_ms);
void lifecycle_pause(struct lifecycle *job);

/* Makes a paused job start from its prompt again. */
void lifecycle_restart(struct lifecycle *job);

void lifecycle_warn(struct lifecycle *job, const char *warning);

/* Brings the outcome up to date with the history, and returns it. */
const struct outcome *lifecycle_outcome(struct lifecycle *job);

/* Stops the job, unless it has ended. */
void lifecycle_free(struct lifecycle *job);
