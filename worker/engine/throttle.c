#include "engine/throttle.h"

#include <stddef.h>
#include <sys/param.h>

void job_throttle_end(struct job_throttle *job_throttle) {
    if (job_throttle->throttle) {
        LIST_REMOVE(job_throttle, link);
        job_throttle->throttle->throttled_count--;
    }
    *job_throttle = (struct job_throttle){0};
}

void throttle_charge(struct throttle *throttle, struct job_throttle *job_throttle, int64_t spent_us) {
    int64_t owed_us = MAX(spent_us - FREE_MASK_US, 0);
    job_throttle->excess_us += owed_us;
    job_throttle->sample_us = MAX(owed_us, job_throttle->sample_us * 7 / 8);
    if (owed_us > 0 && !job_throttle->throttle) {
        job_throttle->throttle = throttle;
        LIST_INSERT_HEAD(&throttle->throttled, job_throttle, link);
        throttle->throttled_count++;
    }
}

/* Few at a time, or one step of a job with many choices would be the stall. */
static int affordable_samples(const struct job_throttle *job_throttle) {
    if (job_throttle->excess_us > MAX_EXCESS_US) {
        return 0;
    }
    return 1 + (int)((MAX_EXCESS_US - job_throttle->excess_us) / MAX(job_throttle->sample_us, 1));
}

void throttle_set_budgets(struct throttle *throttle, int64_t now_us) {
    /* Each pays whole microseconds, and time that is too short for one is kept for the next plan. */
    int64_t unit_us = (int64_t)MASK_SHARE_DIVISOR * MAX(throttle->throttled_count, 1);
    int64_t paid_us = (now_us - throttle->planned_us) / unit_us;
    throttle->planned_us += paid_us * unit_us;
    for (struct job_throttle *job_throttle = LIST_FIRST(&throttle->throttled), *next; job_throttle;
         job_throttle = next) {
        next = LIST_NEXT(job_throttle, link);
        job_throttle->excess_us = MAX(job_throttle->excess_us - paid_us, 0);
        job_throttle->token_budget =
            (struct token_budget){.is_limited = true, .left = affordable_samples(job_throttle)};
        if (job_throttle->excess_us == 0 && job_throttle->sample_us == 0) {
            job_throttle_end(job_throttle);
        }
    }
}

bool throttle_reset(struct throttle *throttle) {
    struct job_throttle *job_throttle;
    LIST_FOREACH (job_throttle, &throttle->throttled, link) {
        job_throttle->excess_us = 0;
        job_throttle->token_budget.left = affordable_samples(job_throttle);
    }
    return throttle->throttled_count > 0;
}
