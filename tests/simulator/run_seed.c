#include "tests/simulator/run_seed.h"

#include <stdlib.h>

#include "tests/simulator/checker.h"
#include "tests/simulator/fleet.h"
#include "tests/simulator/injector.h"
#include "tests/simulator/world/coordinator.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

enum {
    MAX_STEPS = 5000000,
    LAST_JOBS = 2
};

static const int64_t LOOK_US = 250 * MS;

static int64_t steps;

static void run_for(int64_t duration_us) {
    for (int64_t end_us = now_us() + duration_us; now_us() < end_us;) {
        timeline_step();
        if (++steps == MAX_STEPS) {
            report_violation("a worker spins");
        }
    }
}

static bool is_calm(void) {
    return injector_is_done() && clients_is_published();
}

static bool have_other_jobs_ended(void) {
    return !checker_awaited_job(false);
}

static bool is_finished(void) {
    char *unfinished = checker_unfinished();
    bool finished = !unfinished;
    free(unfinished);
    return finished;
}

/* A job that kills its workers costs a session for each death. */
static void run_until(bool (*holds)(void)) {
    bool has_deaths = scenario.theme == THEME_POISON || scenario.theme == THEME_EVICTION;
    int64_t end_us = now_us() + 90 * SECOND + (has_deaths ? 40 * scenario.session_us : 0);
    while (!holds()) {
        if (now_us() > end_us) {
            const char *unfinished = checker_unfinished();
            report_violation("%s", unfinished ? unfinished : "a worker never stops");
        }
        run_for(LOOK_US);
    }
}

void run_seed(uint64_t seed, const bool left_out[FAULT_COUNT]) {
    steps = 0;
    random_seed(seed);
    timeline_reset();
    scenario_draw(left_out);
    checker_reset();
    cluster_reset(&CHECKER);
    coordinators_reset(injector_note_rebalance);
    clients_reset();
    fleet_reset();
    injector_reset();

    run_until(is_calm);
    clients_publish(LAST_JOBS);
    run_until(have_other_jobs_ended);
    injector_end_reply_outage();
    run_until(is_finished);
    run_for(SECOND); /* for whatever would run again */
    run_until(is_finished);
    fleet_shut_down();
    run_until(fleet_is_down);
    checker_finish();
}
