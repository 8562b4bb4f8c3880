#include "transport/kafka/work/dispatch.h"

#include "base/clock.h"

/* There may be hundreds of jobs to isolate. Unless a client is in the middle of such a job's stream,
 * isolation takes turns with normal work. */
enum {
    ISOLATION_TURN_MS = 1000,
    ISOLATION_PAUSE_MS = 4000
};

/* Isolation lasts until its outcome is acknowledged. If the next isolated job crashed the worker before that,
 * this one would be blamed too. */
static bool is_isolated(struct run *run) {
    if (run->isolation != ISOLATION_RUNNING && run->isolation != ISOLATION_PASSED) {
        return false;
    }
    bool decided =
        run->isolation == ISOLATION_PASSED || (run->state != RUN_WAITING && run->state != RUN_ACTIVE);
    if (decided && run_is_idle(run)) {
        run->isolation = ISOLATION_NONE;
    }
    return run->isolation != ISOLATION_NONE && !stream_is_stalled(run->stream);
}

static bool is_urgent(const struct run *run) {
    return run->priority == PRIORITY_INTERACTIVE && run_has_progress(run);
}

static bool is_isolation_paused(const struct runs *runs) {
    int64_t now_ms = clock_monotonic_ms();
    return runs->isolation_began_ms > 0
               ? now_ms - runs->isolation_began_ms > ISOLATION_TURN_MS
               : runs->isolation_ended_ms > 0 && now_ms - runs->isolation_ended_ms < ISOLATION_PAUSE_MS;
}

static struct run *find_job_to_isolate(struct runs *runs) {
    struct run *due = NULL;
    bool others_wait = false;
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (is_isolated(run)) {
            return run;
        }
        bool is_due = run->isolation == ISOLATION_DUE && run->state == RUN_WAITING && !run->is_parked &&
                      !run->lacks_body && !run_must_abort(run);
        if (is_due && (!due || (is_urgent(run) && !is_urgent(due)))) {
            due = run;
        }
        others_wait |=
            run->isolation == ISOLATION_NONE && (run->state == RUN_WAITING || run->state == RUN_ACTIVE);
    }
    return due && others_wait && !is_urgent(due) && is_isolation_paused(runs) ? NULL : due;
}

static void isolate(struct runs *runs, struct run *isolated) {
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        /* A job that has passed is withdrawn too, or its stream might never become idle. */
        if (run != isolated || run->isolation == ISOLATION_PASSED) {
            run_withdraw(run);
        }
    }
    if (isolated->isolation == ISOLATION_DUE) {
        stream_note_alone(isolated->stream);
        isolated->isolation = ISOLATION_RUNNING;
    } else if (isolated->isolation == ISOLATION_RUNNING && isolated->state == RUN_WAITING &&
               run_is_idle(isolated)) {
        run_submit(isolated);
    }
}

void dispatch_runs(struct runs *runs, bool in_order) {
    struct run *isolated = find_job_to_isolate(runs);
    if (isolated) {
        runs->isolation_began_ms =
            runs->isolation_began_ms > 0 ? runs->isolation_began_ms : clock_monotonic_ms();
        isolate(runs, isolated);
        return;
    }
    if (runs->isolation_began_ms > 0) {
        runs->isolation_began_ms = 0;
        runs->isolation_ended_ms = clock_monotonic_ms();
    }
    if (streams_are_backed_up(&runs->streams)) {
        return;
    }
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (in_order && run->inherited && run->state < RUN_WAITING) {
            return;
        }
        if (run->state == RUN_WAITING && run->isolation == ISOLATION_NONE && !run->is_parked &&
            !run_must_abort(run) && run_is_idle(run) && !stream_lacks_memory(run->stream)) {
            run_submit(run);
        }
    }
}
