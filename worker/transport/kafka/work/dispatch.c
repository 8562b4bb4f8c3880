#include "transport/kafka/work/dispatch.h"

/* A trial lasts until its outcome is acknowledged: if the next suspect killed the worker first, this one
 * would share the blame. */
static bool is_on_trial(struct run *run) {
    if (run->trial != TRIAL_RUNNING && run->trial != TRIAL_PASSED) {
        return false;
    }
    bool decided = run->trial == TRIAL_PASSED || (run->state != RUN_WAITING && run->state != RUN_ACTIVE);
    if (decided && run_is_idle(run)) {
        run->trial = TRIAL_NONE;
    }
    return run->trial != TRIAL_NONE;
}

static struct run *find_trial(struct runs *runs) {
    struct run *due = NULL;
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (is_on_trial(run)) {
            return run;
        }
        if (!due && run->trial == TRIAL_DUE && run->state == RUN_WAITING) {
            due = run;
        }
    }
    return due;
}

static void hold_trial(struct runs *runs, struct run *suspect) {
    if (suspect->trial == TRIAL_DUE) {
        struct run *run;
        TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
            run_withdraw(run);
        }
        stream_note_alone(suspect->stream);
        suspect->trial = TRIAL_RUNNING;
    } else if (suspect->trial == TRIAL_PASSED) {
        run_withdraw(suspect); /* or its stream might never be idle */
    } else if (suspect->state == RUN_WAITING && run_is_idle(suspect)) {
        run_submit(suspect);
    }
}

void dispatch_runs(struct runs *runs) {
    struct run *suspect = find_trial(runs);
    if (suspect) {
        hold_trial(runs, suspect);
        return;
    }
    if (streams_are_backed_up(&runs->streams)) {
        return;
    }
    struct run *run;
    TAILQ_FOREACH (run, &runs->claimed, in_claimed) {
        if (run->state == RUN_WAITING && run_is_idle(run)) {
            run_submit(run);
        }
    }
}
