#include "transport/kafka/work/claims.h"

#include "base/memory.h"

enum {
    SPARE_JOBS = 4,
    BATCH_WINDOW_JOBS = 256,      /* more to choose from, as the engine orders them by prefix */
    MAX_CLAIMED_BYTES = 32 << 20, /* of each priority */
};

struct claimed {
    int jobs;
    size_t bytes;
};

/* A job that only waits for acknowledgements leaves its place in the engine to another. */
static struct claimed count_claimed(const struct runs *runs, enum priority priority) {
    struct claimed claimed = {0};
    const struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (run->priority == priority) {
            claimed.jobs += run->state <= RUN_ACTIVE && (run->state != RUN_WAITING || run_is_idle(run));
            claimed.bytes += run->request.value_length;
        }
    }
    return claimed;
}

static bool has_doomed_job(const struct work_partition *partition) {
    const struct run *run = TAILQ_FIRST(&partition->queued);
    while (run && !run_is_doomed(run)) {
        run = TAILQ_NEXT(run, in_partition);
    }
    return run;
}

static struct work_partition *oldest_partition(const struct partition_list *partitions,
                                               enum priority priority, bool only_doomed) {
    struct work_partition *oldest = NULL;
    struct work_partition *partition;
    LIST_FOREACH (partition, partitions, in_work) {
        const struct run *next = partition->priority == priority ? work_partition_next(partition) : NULL;
        if (next && (!oldest || next->job.counter < work_partition_next(oldest)->job.counter) &&
            (!only_doomed || has_doomed_job(partition))) {
            oldest = partition;
        }
    }
    return oldest;
}

/* Claims go in each partition's order, so answering a doomed job at once claims those before it too. */
static void claim_up_to(struct runs *runs, const struct partition_list *partitions, enum priority priority,
                        int capacity) {
    struct claimed claimed = count_claimed(runs, priority);
    while (claimed.bytes < MAX_CLAIMED_BYTES) {
        struct work_partition *partition = oldest_partition(partitions, priority, claimed.jobs >= capacity);
        if (!partition) {
            return;
        }
        claimed.jobs++;
        claimed.bytes += work_partition_next(partition)->request.value_length;
        work_partition_claim(partition);
        watch_schedule(runs->advance_timer, 0); /* to read on */
    }
}

/* Enough to refill the engine while the next claims are committed. It is the engine that prefers interactive
 * jobs, so each priority has its own allowance. */
void claim_jobs(struct runs *runs, const struct partition_list *partitions, int slots) {
    if (!streams_are_backed_up(&runs->streams)) {
        int capacity = slots * 5 / 4 + SPARE_JOBS;
        claim_up_to(runs, partitions, PRIORITY_INTERACTIVE, capacity);
        claim_up_to(runs, partitions, PRIORITY_BATCH, MAX(capacity, slots + BATCH_WINDOW_JOBS));
    }
}
