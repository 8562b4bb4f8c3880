/* Progress on standard error: a bar on a terminal, and elsewhere a line now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress_bar {
    int64_t total;
    int64_t done_at_start;
    int64_t started_ms;
    int64_t shown_ms;
    bool is_terminal;
};

struct progress_bar progress_bar_start(int64_t done, int64_t total);

/* Shows it, if it is time to. */
void progress_bar_update(struct progress_bar *progress_bar, int64_t done, int64_t failed);

/* Before anything else is written to standard error. */
void progress_bar_clear(const struct progress_bar *progress_bar);
