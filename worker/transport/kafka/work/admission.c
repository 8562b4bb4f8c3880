#include "transport/kafka/work/admission.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    SPARE_JOBS = 4,
    BATCH_WINDOW_JOBS = 256, /* a wider window, since the engine orders batch jobs by prefix */
    SLOW_TAKEOVER_MS = 5000,
};

struct claimed {
    int jobs;
    size_t bytes;
};

static bool shares_destination(const struct forward *job, const struct forward *other) {
    if (job->reply_topic && other->reply_topic) {
        return job->reply_partition == other->reply_partition &&
               strcmp(job->reply_topic, other->reply_topic) == 0;
    }
    return !job->reply_topic && !other->reply_topic && job->tokens_partition == other->tokens_partition;
}

static bool has_blocked_destination(const struct runs *runs, const struct run *run) {
    for (size_t i = 0; i < runs->blocked_count; i++) {
        if (shares_destination(&run->job, &runs->blocked[i]->job)) {
            return true;
        }
    }
    return false;
}

static void find_blocked_destinations(struct runs *runs) {
    runs->blocked_count = 0;
    runs->streams.blocked_bytes = 0;
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        size_t bytes = run->stream ? stream_blocked_bytes(run->stream) : 0;
        bool is_blocked = bytes > 0 || (run->state == RUN_RECOVERING &&
                                        clock_monotonic_ms() - run->opened_ms > SLOW_TAKEOVER_MS);
        runs->streams.blocked_bytes += bytes;
        if (is_blocked && !has_blocked_destination(runs, run)) {
            runs->blocked =
                memory_grow(runs->blocked, &runs->blocked_capacity, runs->blocked_count + 1, sizeof run);
            runs->blocked[runs->blocked_count++] = run;
        }
    }
}

void admission_park(struct runs *runs) {
    find_blocked_destinations(runs);
    struct run *run = runs->blocked_count > 0 ? TAILQ_FIRST(&runs->claimed) : NULL;
    for (; run; run = TAILQ_NEXT(run, in_claimed)) {
        bool may_park =
            run->state != RUN_CLAIMED && run->state != RUN_ACTIVE && run->isolation <= ISOLATION_DUE;
        if (may_park && !run->is_parked && has_blocked_destination(runs, run)) {
            run_park(run);
        }
    }
}

/* A job that only waits for acknowledgements does not count: its slot in the engine is free. */
static struct claimed count_claimed(const struct runs *runs, enum priority priority) {
    struct claimed claimed = {0};
    const struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (run->priority == priority && !run->is_parked) {
            claimed.jobs += run->state <= RUN_ACTIVE && (run->state != RUN_WAITING || run_is_idle(run));
            claimed.bytes += run->request.value_length;
        }
    }
    return claimed;
}

static bool has_job_to_abort(const struct work_partition *partition) {
    const struct run *run = TAILQ_FIRST(&partition->queued);
    while (run && !run_must_abort(run)) {
        run = TAILQ_NEXT(run, in_partition);
    }
    return run;
}

static struct work_partition *oldest_partition(const struct runs *runs, enum priority priority,
                                               bool only_to_abort) {
    struct work_partition *oldest = NULL;
    struct work_partition *partition;
    LIST_FOREACH (partition, &runs->partitions, in_work) {
        const struct run *next = partition->priority == priority ? work_partition_next(partition) : NULL;
        if (next && (!oldest || run_is_older(next, work_partition_next(oldest))) &&
            (!only_to_abort || has_job_to_abort(partition))) {
            oldest = partition;
        }
    }
    return oldest;
}

/* A partition's jobs are claimed in offset order. So to end a cancelled or rejected job at once, the jobs
 * before it are claimed too, even above the capacity. */
static void claim_up_to(struct runs *runs, enum priority priority, int capacity) {
    struct claimed claimed = count_claimed(runs, priority);
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (run->is_parked && run->priority == priority && run->state <= RUN_WAITING &&
            claimed.jobs < capacity && claimed.bytes < MAX_CLAIMED_BYTES &&
            !has_blocked_destination(runs, run)) {
            run->is_parked = false;
            claimed.jobs++;
            claimed.bytes += run->request.value_length;
            watch_schedule(runs->advance_timer, 0);
        }
    }
    while (claimed.bytes < MAX_CLAIMED_BYTES) {
        struct work_partition *partition = oldest_partition(runs, priority, claimed.jobs >= capacity);
        if (!partition) {
            return;
        }
        claimed.jobs++;
        claimed.bytes += work_partition_next(partition)->request.value_length;
        work_partition_claim(partition);
        watch_schedule(runs->advance_timer, 0); /* to fetch more */
    }
}

/* The margin refills the engine while the next claims are being committed. The engine does the prioritizing,
 * so each priority has its own capacity. */
void admission_claim(struct runs *runs) {
    if (!streams_are_backed_up(&runs->streams)) {
        int capacity = runs->slots * 5 / 4 + SPARE_JOBS;
        claim_up_to(runs, PRIORITY_INTERACTIVE, capacity);
        claim_up_to(runs, PRIORITY_BATCH, MAX(capacity, runs->slots + BATCH_WINDOW_JOBS));
    }
}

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
                      run->body && !run_must_abort(run);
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

void admission_submit(struct runs *runs, bool in_order) {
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
