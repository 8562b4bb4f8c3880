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
    MAX_DEBT_US = 20 * 1000,
    DEBT_SHARE_DIVISOR = 20
};

/* Zeroed at first, like the next. */
struct pacing {
    LIST_HEAD(, pace) debtors;
    int debtor_count;
    int64_t planned_us;
};

/* One job's. */
struct pace {
    struct pacing *pacing; /* NULL unless it is among the debtors */
    int64_t debt_us;
    int64_t draw_us; /* what its next draw may cost, by the latest ones */
    struct ration ration;
    LIST_ENTRY(pace) link;
};

/* Forgives the job's debt. Call it before the pace is freed. */
void pace_end(struct pace *pace);

void pacing_charge(struct pacing *pacing, struct pace *pace, int64_t spent_us);

/* Before each plan: settles how many sequences of each debtor it may have. */
void pacing_ration(struct pacing *pacing, int64_t now_us);

/* For when nothing else can run: forgives every debt, for the next plan. False if there is none. */
bool pacing_pardon(struct pacing *pacing);
