#include "engine/pacing.h"

#include <stddef.h>
#include <sys/param.h>

void pace_end(struct pace *pace) {
    if (pace->pacing) {
        LIST_REMOVE(pace, link);
        pace->pacing->debtor_count--;
    }
    *pace = (struct pace){0};
}

void pacing_charge(struct pacing *pacing, struct pace *pace, int64_t spent_us) {
    int64_t owed_us = MAX(spent_us - FREE_MASK_US, 0);
    pace->debt_us += owed_us;
    pace->draw_us = MAX(owed_us, pace->draw_us * 7 / 8);
    if (owed_us > 0 && !pace->pacing) {
        pace->pacing = pacing;
        LIST_INSERT_HEAD(&pacing->debtors, pace, link);
        pacing->debtor_count++;
    }
}

/* Few at a time, or one step of a job with many choices would be the stall. */
static int affordable_draws(const struct pace *pace) {
    if (pace->debt_us > MAX_DEBT_US) {
        return 0;
    }
    return 1 + (int)((MAX_DEBT_US - pace->debt_us) / MAX(pace->draw_us, 1));
}

void pacing_ration(struct pacing *pacing, int64_t now_us) {
    /* Each pays whole microseconds, and time that is too short for one is kept for the next plan. */
    int64_t unit_us = (int64_t)DEBT_SHARE_DIVISOR * MAX(pacing->debtor_count, 1);
    int64_t paid_us = (now_us - pacing->planned_us) / unit_us;
    pacing->planned_us += paid_us * unit_us;
    for (struct pace *pace = LIST_FIRST(&pacing->debtors), *next; pace; pace = next) {
        next = LIST_NEXT(pace, link);
        pace->debt_us = MAX(pace->debt_us - paid_us, 0);
        pace->ration = (struct ration){.is_limited = true, .left = affordable_draws(pace)};
        if (pace->debt_us == 0 && pace->draw_us == 0) {
            pace_end(pace);
        }
    }
}

bool pacing_pardon(struct pacing *pacing) {
    struct pace *pace;
    LIST_FOREACH (pace, &pacing->debtors, link) {
        pace->debt_us = 0;
        pace->ration.left = affordable_draws(pace);
    }
    return pacing->debtor_count > 0;
}
