/* Keeps jobs with slow grammars from stalling the others, with a leaky bucket. The time that a job's masks
 * take adds to its excess, and the excess of all such jobs together drains at a twentieth of the time that
 * passes. While a job has too much, its token budget is 0, which changes no answer. It reads no clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "scheduler/sequence.h"

enum {
    FREE_MASK_US = 100, /* of each charge: usual grammars have no excess, however many choices they have */
    MAX_EXCESS_US = 20 * 1000,
    MASK_SHARE_DIVISOR = 20
};

/* Zeroed at first, like the next. */
struct throttle {
    LIST_HEAD(, job_throttle) throttled;
    int throttled_count;
    int64_t planned_us;
};

/* One job's. */
struct job_throttle {
    struct throttle *throttle; /* NULL unless it is throttled */
    int64_t excess_us;
    int64_t sample_us; /* what its next sample may cost, by the latest ones */
    struct token_budget token_budget;
    LIST_ENTRY(job_throttle) link;
};

/* Stops throttling the job. Call it before the job is freed. */
void job_throttle_end(struct job_throttle *job);

void throttle_charge(struct throttle *throttle, struct job_throttle *job, int64_t spent_us);

/* Before each plan: sets each throttled job's token budget. */
void throttle_set_budgets(struct throttle *throttle, int64_t now_us);

/* For when nothing else can run: clears every excess, for the next plan. False if there is none. */
bool throttle_reset(struct throttle *throttle);
