#include "engine/throttle.h"

#include <stddef.h>
#include <sys/param.h>

void job_throttle_end(struct job_throttle *job) {
    if (job->throttle) {
        LIST_REMOVE(job, link);
        job->throttle->throttled_count--;
    }
    *job = (struct job_throttle){0};
}

void throttle_charge(struct throttle *throttle, struct job_throttle *job, int64_t spent_us) {
    int64_t excess_us = MAX(spent_us - FREE_MASK_US, 0);
    job->excess_us += excess_us;
    job->sample_us = MAX(excess_us, job->sample_us * 7 / 8);
    if (excess_us > 0 && !job->throttle) {
        job->throttle = throttle;
        LIST_INSERT_HEAD(&throttle->throttled, job, link);
        throttle->throttled_count++;
    }
}

/* Few at a time, or one step of a job with many choices would be the stall. */
static int affordable_samples(const struct job_throttle *job) {
    if (job->excess_us > MAX_EXCESS_US) {
        return 0;
    }
    return 1 + (int)((MAX_EXCESS_US - job->excess_us) / MAX(job->sample_us, 1));
}

void throttle_set_budgets(struct throttle *throttle, int64_t now_us) {
    /* Each drains whole microseconds, and time that is too short for one is kept for the next plan. */
    int64_t unit_us = (int64_t)MASK_SHARE_DIVISOR * MAX(throttle->throttled_count, 1);
    int64_t drained_us = (now_us - throttle->planned_us) / unit_us;
    throttle->planned_us += drained_us * unit_us;
    for (struct job_throttle *job = LIST_FIRST(&throttle->throttled), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        job->excess_us = MAX(job->excess_us - drained_us, 0);
        job->token_budget = (struct token_budget){.is_limited = true, .left = affordable_samples(job)};
        if (job->excess_us == 0 && job->sample_us == 0) {
            job_throttle_end(job);
        }
    }
}

bool throttle_reset(struct throttle *throttle) {
    struct job_throttle *job;
    LIST_FOREACH (job, &throttle->throttled, link) {
        job->excess_us = 0;
        job->token_budget.left = affordable_samples(job);
    }
    return throttle->throttled_count > 0;
}
