#include "client/loss_watch.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "client/queue_sweep.h"
#include "client/timeouts.h"

enum {
    LONGEST_REST_MS = 60000,
    FALLBACK_ERROR_MS = 1000 /* for an error on the tokens topic, which names the cause, to be found first */
};

const char JOB_WAS_LOST[] = "Kafka has lost the job or its answer, through retention or a deleted topic";

enum phase {
    PHASE_RESTING,
    PHASE_SWEEPING,
    PHASE_READING, /* the replies that were written by the sweep's end */
    PHASE_BLIND,
};

LIST_HEAD(watched_jobs, watched_job);

struct loss_watch {
    const struct loss_handler *handler;
    void *context;
    struct queue_sweep *sweep;
    struct watched_jobs jobs;
    enum phase phase;
    int64_t due_ms; /* of the next step; these times are monotonic */
    int64_t began_ms;
    int64_t ended_ms;
    int64_t rest_ms; /* after this sweep */
};

struct loss_watch *loss_watch_new(const struct kafka_settings *settings, const struct loss_handler *handler,
                                  void *context) {
    struct loss_watch *watch = memory_new(1, sizeof *watch);
    *watch = (struct loss_watch){.handler = handler, .context = context, .sweep = queue_sweep_new(settings)};
    return watch;
}

void loss_watch_free(struct loss_watch *watch) {
    if (watch) {
        queue_sweep_free(watch->sweep);
        free(watch);
    }
}

void loss_watch_remove(struct watched_job *job) {
    if (job->is_watched) {
        LIST_REMOVE(job, link);
        job->is_watched = false;
    }
}

static void move_to(struct watched_jobs *list, struct watched_job *job) {
    loss_watch_remove(job);
    LIST_INSERT_HEAD(list, job, link);
    job->is_watched = true;
}

void loss_watch_add(struct loss_watch *watch, struct watched_job *job) {
    job->heard_ms = clock_monotonic_ms();
    move_to(&watch->jobs, job);
}

/* The longer jobs have waited, the less often it is worth asking. */
static void sweep_if_silent(struct loss_watch *watch, int64_t now_ms) {
    int64_t heard_ms = now_ms;
    int64_t arrived_ms = INT64_MAX;
    struct watched_job *job;
    LIST_FOREACH (job, &watch->jobs, link) {
        heard_ms = MIN(heard_ms, job->heard_ms);
        arrived_ms = MIN(arrived_ms, job->arrived_ms);
    }
    if (now_ms - heard_ms > SILENCE_MS) {
        watch->phase = PHASE_SWEEPING;
        watch->began_ms = now_ms;
        watch->rest_ms = MIN((now_ms - heard_ms) / 4, LONGEST_REST_MS);
        queue_sweep_start(watch->sweep, arrived_ms - BROKER_SKEW_MS);
    }
}

static bool has_silent_job(const struct loss_watch *watch) {
    const struct watched_job *job = LIST_FIRST(&watch->jobs);
    while (job && job->heard_ms >= watch->began_ms) {
        job = LIST_NEXT(job, link);
    }
    return job;
}

static void check_sweep(struct loss_watch *watch, int64_t now_ms) {
    enum sweep_state state = queue_sweep_state(watch->sweep);
    if (state == SWEEP_RUNNING && !has_silent_job(watch)) {
        queue_sweep_abandon(watch->sweep); /* it may be waiting for a model that has no worker */
    } else if (state == SWEEP_ENDED) {
        watch->phase = PHASE_READING;
        watch->ended_ms = now_ms;
        watch->due_ms = now_ms + FALLBACK_ERROR_MS;
    } else if (state == SWEEP_IMPOSSIBLE) {
        watch->phase = PHASE_BLIND;
        watch->handler->on_blind(watch->context, queue_sweep_problem(watch->sweep));
    }
}

static bool may_be_lost(const struct loss_watch *watch, const struct watched_job *job) {
    if (watch->phase == PHASE_BLIND) {
        return job->in_doubt;
    }
    return job->heard_ms < watch->began_ms && queue_sweep_covers(watch->sweep, job->partition, job->offset);
}

static bool any_may_be_lost(const struct loss_watch *watch) {
    struct watched_job *job;
    LIST_FOREACH (job, &watch->jobs, link) {
        if (may_be_lost(watch, job)) {
            return true;
        }
    }
    return false;
}

static void report_losses(struct loss_watch *watch) {
    struct watched_jobs lost = {0};
    for (struct watched_job *next, *job = LIST_FIRST(&watch->jobs); job; job = next) {
        next = LIST_NEXT(job, link);
        if (may_be_lost(watch, job)) {
            move_to(&lost, job);
        }
    }
    for (struct watched_job *job; (job = LIST_FIRST(&lost));) {
        loss_watch_remove(job);
        watch->handler->on_lost(watch->context, job);
    }
}

static void conclude_sweep(struct loss_watch *watch, int64_t now_ms) {
    bool has_loss = any_may_be_lost(watch);
    if (!has_loss || watch->handler->has_read_until(watch->context, watch->ended_ms)) {
        log_debug("the queues are swept: %s", has_loss ? "jobs are lost" : "no job is lost");
        watch->phase = PHASE_RESTING;
        watch->due_ms = now_ms + watch->rest_ms;
        report_losses(watch);
    }
}

void loss_watch_poll(struct loss_watch *watch) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms < watch->due_ms) {
        return;
    }
    if (watch->phase == PHASE_RESTING) {
        sweep_if_silent(watch, now_ms);
    } else if (watch->phase == PHASE_SWEEPING) {
        check_sweep(watch, now_ms);
    } else if (watch->phase == PHASE_READING) {
        conclude_sweep(watch, now_ms);
    } else {
        report_losses(watch);
    }
}
