#include "transport/kafka/work/claims.h"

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

void claims_park(struct runs *runs) {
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

static struct work_partition *oldest_partition(const struct partition_list *partitions,
                                               enum priority priority, bool only_to_abort) {
    struct work_partition *oldest = NULL;
    struct work_partition *partition;
    LIST_FOREACH (partition, partitions, in_work) {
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
static void claim_up_to(struct runs *runs, const struct partition_list *partitions, enum priority priority,
                        int capacity) {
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
        struct work_partition *partition = oldest_partition(partitions, priority, claimed.jobs >= capacity);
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
void claims_fill(struct runs *runs, const struct partition_list *partitions, int slots) {
    if (!streams_are_backed_up(&runs->streams)) {
        int capacity = slots * 5 / 4 + SPARE_JOBS;
        claim_up_to(runs, partitions, PRIORITY_INTERACTIVE, capacity);
        claim_up_to(runs, partitions, PRIORITY_BATCH, MAX(capacity, slots + BATCH_WINDOW_JOBS));
    }
}
