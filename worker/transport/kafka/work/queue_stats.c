#include "transport/kafka/work/queue_stats.h"

#include "base/memory.h"

struct counts {
    int64_t unfinished; /* including the backlog in Kafka */
    int64_t unstarted;  /* unfinished, and without a first token */
    int64_t queued;     /* unstarted, and not yet submitted to the service */
    int64_t load;
    int64_t oldest_ms;
};

static void count_run(struct counts *counts, const struct run *run) {
    if (run->state > RUN_ACTIVE) {
        return;
    }
    counts->unfinished++;
    if (run_has_progress(run)) {
        counts->load += JOB_LOAD;
        return;
    }
    counts->unstarted++;
    counts->queued += run->state != RUN_ACTIVE;
    counts->load += MAX(run->job.load, JOB_LOAD);
    counts->oldest_ms =
        counts->oldest_ms == 0 ? run->job.published_ms : MIN(counts->oldest_ms, run->job.published_ms);
}

static struct counts count_priority(const struct partition_list *partitions, enum priority priority) {
    struct counts counts = {0};
    int64_t backlog = 0;
    const struct work_partition *partition;
    LIST_FOREACH (partition, partitions, in_work) {
        if (partition->priority != priority) {
            continue;
        }
        const struct run *run;
        TAILQ_FOREACH (run, &partition->claimed, in_partition) {
            count_run(&counts, run);
        }
        TAILQ_FOREACH (run, &partition->queued, in_partition) {
            count_run(&counts, run);
        }
        /* While inherited jobs are being read, the lag is mostly of jobs that have finished. */
        backlog += partition->inherited ? 0 : group_backlog(partition->handle);
    }
    counts.load += backlog * (counts.unfinished > 0 ? counts.load / counts.unfinished : JOB_LOAD);
    counts.unfinished += backlog;
    counts.unstarted += backlog;
    counts.queued += backlog;
    return counts;
}

/* Only the engine knows which of the submitted jobs have started. */
static int64_t waiting_jobs(const struct counts *counts, const struct runs *runs, enum priority priority) {
    struct engine_stats stats = runs->service ? service_stats(runs->service) : (struct engine_stats){0};
    return MIN(counts->queued + stats.unstarted_jobs[priority], counts->unstarted);
}

struct work_status queue_stats_status(const struct runs *runs, const struct partition_list *partitions) {
    struct work_status status = {
        .jobs_done = runs->streams.jobs_done,
        .jobs_failed = runs->streams.jobs_failed,
        .jobs_lost = runs->streams.jobs_lost,
        .jobs_inexact = runs->streams.jobs_inexact,
        .takeovers = runs->takeovers,
        .moves = runs->moves,
    };
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct counts counts = count_priority(partitions, priority);
        status.unfinished_jobs += counts.unfinished;
        status.queued_jobs[priority] = waiting_jobs(&counts, runs, priority);
        if (status.queued_jobs[priority] > 0 && counts.oldest_ms > 0 &&
            (status.oldest_queued_ms == 0 || counts.oldest_ms < status.oldest_queued_ms)) {
            status.oldest_queued_ms = counts.oldest_ms;
        }
    }
    const struct work_partition *partition;
    LIST_FOREACH (partition, partitions, in_work) {
        status.partitions += partition->priority == PRIORITY_INTERACTIVE;
    }
    return status;
}

void queue_stats_report_load(struct load_report *load_report, const struct runs *runs,
                             const struct partition_list *partitions, int slots) {
    load_report->rows_per_s = (int64_t)service_stats(runs->service).rows_per_s;
    int64_t free_slots = slots;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct counts counts = count_priority(partitions, priority);
        free_slots = waiting_jobs(&counts, runs, priority) > 0 ? 0 : MAX(free_slots - counts.unfinished, 0);
        load_report->priorities[priority].load = counts.load;
        load_report->priorities[priority].free_slots = free_slots;
    }
    const struct work_partition *partition;
    LIST_FOREACH (partition, partitions, in_work) {
        if (!partition->leaving && !partition->draining) {
            load_report_add_partition(load_report, partition->priority,
                                      group_partition_id(partition->handle));
        }
    }
}
