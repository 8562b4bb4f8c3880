#include "engine/headcount.h"

#include "engine/named_adapters.h"

static void count_adapter(int *counts, uint64_t *set, int adapter, int change) {
    counts[adapter] += change;
    *set = counts[adapter] > 0 ? *set | named_adapter_bit(adapter) : *set & ~named_adapter_bit(adapter);
}

static void count_waiting(struct headcount *headcount, const struct job *job, int change) {
    headcount->stats.unstarted_jobs[job->priority] += change;
    count_adapter(headcount->waiting, &headcount->stats.waiting_adapters, job->adapter, change);
}

static void count_running(struct headcount *headcount, const struct job *job, int change) {
    count_adapter(headcount->running, &headcount->stats.running_adapters, job->adapter, change);
}

void headcount_receive(struct headcount *headcount, const struct job *job) {
    headcount->stats.received_jobs[job->priority]++;
    count_waiting(headcount, job, 1);
}

void headcount_start(struct headcount *headcount, const struct job *job) {
    count_waiting(headcount, job, -1);
    count_running(headcount, job, 1);
}

void headcount_leave(struct headcount *headcount, const struct job *job, bool started) {
    if (started) {
        count_running(headcount, job, -1);
    } else {
        count_waiting(headcount, job, -1);
    }
}
