#include "engine/stats_tracker.h"

#include "engine/named_adapters.h"

static void count_adapter(int *counts, uint64_t *set, int adapter, int change) {
    counts[adapter] += change;
    *set = counts[adapter] > 0 ? *set | named_adapter_bit(adapter) : *set & ~named_adapter_bit(adapter);
}

static void count_waiting(struct stats_tracker *stats_tracker, const struct job *job, int change) {
    stats_tracker->stats.unstarted_jobs[job->priority] += change;
    count_adapter(stats_tracker->waiting, &stats_tracker->stats.waiting_adapters, job->adapter, change);
}

static void count_running(struct stats_tracker *stats_tracker, const struct job *job, int change) {
    count_adapter(stats_tracker->running, &stats_tracker->stats.running_adapters, job->adapter, change);
}

void stats_tracker_receive(struct stats_tracker *stats_tracker, const struct job *job) {
    stats_tracker->stats.received_jobs[job->priority]++;
    count_waiting(stats_tracker, job, 1);
}

void stats_tracker_start(struct stats_tracker *stats_tracker, const struct job *job) {
    count_waiting(stats_tracker, job, -1);
    count_running(stats_tracker, job, 1);
}

void stats_tracker_leave(struct stats_tracker *stats_tracker, const struct job *job, bool started) {
    if (started) {
        count_running(stats_tracker, job, -1);
    } else {
        count_waiting(stats_tracker, job, -1);
    }
}
