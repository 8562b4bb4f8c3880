/* Keeps jobs with slow grammars from stalling the others. A job runs up a debt of the time that its masks
 * take, and all such jobs together pay off a twentieth of the time that passes. While a job owes too much its
 * sequences sit out the steps, which changes no answer. It reads no clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "scheduler/sequence.h"

enum {
    FREE_MASK_US = 100, /* of each charge: usual grammars owe nothing, however many choices they have */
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
    struct throttle *throttle; /* NULL unless it is among the debtors */
    int64_t excess_us;
    int64_t sample_us; /* what its next sample may cost, by the latest ones */
    struct token_budget token_budget;
    LIST_ENTRY(job_throttle) link;
};

/* Forgives the job's debt. Call it before the pace is freed. */
void job_throttle_end(struct job_throttle *job_throttle);

void throttle_charge(struct throttle *throttle, struct job_throttle *job_throttle, int64_t spent_us);

/* Before each plan: settles how many sequences of each debtor it may have. */
void throttle_set_budgets(struct throttle *throttle, int64_t now_us);

/* For when nothing else can run: forgives every debt, for the next plan. False if there is none. */
bool throttle_reset(struct throttle *throttle);
