/* A download's progress on standard error: a bar on a terminal, and otherwise a few lines in the log. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *name;
    int64_t total_bytes;
    int64_t first_bytes;
    int64_t started_ms;
    int64_t shown_ms;
    bool on_terminal;
};

/* `name` is printable, and outlives the progress. */
struct progress progress_start(const char *name, int64_t done_bytes, int64_t total_bytes);
void progress_update(struct progress *progress, int64_t done_bytes);
void progress_end(struct progress *progress, int64_t done_bytes);
