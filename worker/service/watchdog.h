/* Tells a stuck step from a process that was only stopped for a while, as by SIGSTOP or a paused machine:
 * time counts only while the watchdog's own ticks keep coming. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

enum {
    WATCHDOG_TICK_MS = 250
};

struct watchdog {
    int64_t limit_ms;
    int64_t seen_ms; /* of the step in progress */
};

/* Call it every WATCHDOG_TICK_MS. Returns whether the step has outlasted the limit. */
static inline bool watchdog_tick(struct watchdog *watchdog, int64_t step_age_ms) {
    watchdog->seen_ms = MIN(watchdog->seen_ms + WATCHDOG_TICK_MS, step_age_ms);
    return watchdog->seen_ms > watchdog->limit_ms;
}
