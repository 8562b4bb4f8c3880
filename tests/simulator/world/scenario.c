#include "tests/simulator/world/scenario.h"

#include "base/memory.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/timeline.h"

struct scenario scenario;

static enum theme draw_theme(void) {
    static const int per_thousand[] = {
        [THEME_POISON] = 50,     [THEME_EVICTION] = 20,       [THEME_ROLLING_RESTART] = 40,
        [THEME_LOST_STATE] = 15, [THEME_BIG_ANSWERS] = 20,    [THEME_REPLY_OUTAGE] = 30,
        [THEME_REPLY_FLOOD] = 3, [THEME_MANY_PARTITIONS] = 4,
    };
    int64_t drawn = random_between(0, 999);
    for (size_t theme = 0; theme < COUNT_OF(per_thousand); theme++) {
        drawn -= per_thousand[theme];
        if (drawn < 0) {
            return theme;
        }
    }
    return THEME_PLAIN;
}

bool scenario_is_crowded(void) {
    return scenario.theme == THEME_REPLY_FLOOD || scenario.theme == THEME_MANY_PARTITIONS;
}

/* Combinations of faults under which the invariants are not guaranteed. */
static void exclude_faults(void) {
    bool *has = scenario.has_fault;
    /* A job that starts again on other weights would never outlast its evictions. */
    has[FAULT_OTHER_WEIGHTS] &= scenario.theme != THEME_EVICTION;
    /* A repeated forward that is rerouted looks for its stream where a new one would go. */
    has[FAULT_FEWER_PARTITIONS] &= !has[FAULT_ADDED_PARTITIONS];
    /* A state must be left in one of its two places. These leave it in the commits topic alone. */
    has[FAULT_RECREATED_COMMITS] &= !has[FAULT_RESET] && !has[FAULT_EXPIRY] &&
                                    !has[FAULT_RECREATED_REQUESTS] && !has[FAULT_RECREATED_WORK] &&
                                    !has[FAULT_REPEATED_COMMIT] && scenario.max_metadata_bytes == 4096 &&
                                    !scenario_is_crowded();
}

static void draw_faults(const bool left_out[FAULT_COUNT]) {
    bool is_scripted = scenario.theme == THEME_ROLLING_RESTART || scenario.theme == THEME_LOST_STATE;
    int one_in = (int)random_between(2, 6);
    for (int fault = 0; fault < FAULT_COUNT; fault++) {
        scenario.has_fault[fault] = random_one_in(one_in) && !left_out[fault] && !is_scripted;
    }
    exclude_faults();
    scenario.fault_count = (int)random_between(1, 8);
    scenario.calm_us = START_US + random_between(2 * SECOND, 3 * SECOND + 3 * scenario.session_us);
    scenario.over_us = scenario.calm_us;
    scenario.rolls_to_other_weights = scenario.theme == THEME_ROLLING_RESTART && random_one_in(2);
    scenario.evicts_by_crash = random_one_in(2);
    /* Only the brokers' timestamps tell a topic from an earlier one, and say since when a job may have run.
     */
    const bool *has = scenario.has_fault;
    scenario.requests_have_broker_time = has[FAULT_RECREATED_REQUESTS] || has[FAULT_FEWER_PARTITIONS] ||
                                         has[FAULT_RECREATED_COMMITS] || !has[FAULT_ODD_TIMESTAMP] ||
                                         random_one_in(2);
}

static void draw_fleet(void) {
    scenario.workers = (int)random_between(1, 3);
    scenario.slots = (int)random_between(1, 4);
    scenario.step_us = random_between(10 * MS, 120 * MS);
    scenario.stream_interval_ms = random_one_in(4) ? 0 : (int)random_between(20, 300);
    scenario.moves_jobs = random_one_in(2);
}

static void draw_cluster(void) {
    scenario.request_partitions = (int)random_between(1, 3);
    scenario.work_partitions = (int)random_between(1, 3);
    scenario.reply_partitions = (int)random_between(1, 2);
    scenario.session_us = random_one_in(4) ? 6 * SECOND : random_between(SECOND, 3 * SECOND);
    scenario.heartbeat_us = random_between(100 * MS, scenario.session_us / 5);
    scenario.max_metadata_bytes = random_one_in(2) ? 4096 : random_one_in(2) ? 1024 : 256;
    scenario.throttles_commits = random_one_in(8);
    scenario.max_reply_bytes = random_one_in(3) ? 1 << 20 : (size_t)random_between(128, 256) << 10;
    scenario.replies_have_broker_time = random_one_in(2);
}

void scenario_draw(const bool left_out[FAULT_COUNT]) {
    scenario = (struct scenario){.theme = draw_theme(), .job_count = (int)random_between(3, 16)};
    draw_fleet();
    draw_cluster();
    draw_faults(left_out);
    if (scenario.theme == THEME_MANY_PARTITIONS) {
        scenario.request_partitions = (int)random_between(129, 300);
        scenario.job_count = scenario.request_partitions;
        scenario.workers = 1; /* so that a crash repeats the forwards of them all */
        scenario.has_fault[FAULT_CRASH] = !left_out[FAULT_CRASH];
        report_count(SEEN_MANY_PARTITIONS, "%d", scenario.request_partitions);
    } else if (scenario.theme == THEME_REPLY_FLOOD) {
        scenario.job_count = (int)random_between(300, 400);
    } else if (scenario.theme == THEME_ROLLING_RESTART) {
        scenario.job_count = (int)random_between(2, 6);
    } else if (scenario.theme == THEME_LOST_STATE) {
        scenario.max_metadata_bytes = 256;
        scenario.moves_jobs = false;
    }
    if (scenario_is_crowded()) {
        scenario.work_partitions = 1;
        scenario.step_us = 5 * MS;
    }
    report_trace("theme %d: %d jobs, %d workers of %d slots, %d request and %d work partitions",
                 scenario.theme, scenario.job_count, scenario.workers, scenario.slots,
                 scenario.request_partitions, scenario.work_partitions);
}

bool scenario_strikes(enum sim_event fault, int one_in) {
    bool strikes = scenario.has_fault[fault] && now_us() < scenario.calm_us && random_one_in(one_in);
    if (strikes) {
        report_count(fault, "now");
    }
    return strikes;
}

bool scenario_has_deleted(void) {
    return report_count_of(FAULT_RECREATED_REQUESTS) + report_count_of(FAULT_RECREATED_WORK) +
               report_count_of(FAULT_RECREATED_TOKENS) + report_count_of(FAULT_RECREATED_COMMITS) >
           0;
}

int64_t scenario_last_for(int64_t duration_us) {
    scenario.over_us = MAX(scenario.over_us, now_us() + duration_us);
    return duration_us;
}

int64_t scenario_latency_us(void) {
    return scenario_strikes(FAULT_DELAY, 25) ? random_between(10 * MS, 900 * MS)
                                             : random_between(100, 3 * MS);
}
