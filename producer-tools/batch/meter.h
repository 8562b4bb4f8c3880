/* Progress on standard error: a bar on a terminal, and elsewhere a line now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct meter {
    int64_t total;
    int64_t done_at_start;
    int64_t started_ms;
    int64_t shown_ms;
    bool is_terminal;
};

struct meter meter_start(int64_t done, int64_t total);

/* Shows it, if it is time to. */
void meter_update(struct meter *meter, int64_t done, int64_t failed);

/* Before anything else is written to standard error. */
void meter_clear(const struct meter *meter);
