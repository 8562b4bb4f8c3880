/* Counts the engine's jobs, by priority and by adapter, as they come, start and leave. */
#pragma once

#include "engine/engine.h"

/* Zeroed at first. */
struct stats_tracker {
    struct engine_stats stats; /* it writes the figures of jobs and adapters, and no others */
    int waiting[MAX_ADAPTERS + 1];
    int running[MAX_ADAPTERS + 1];
};

void stats_tracker_receive(struct stats_tracker *stats_tracker, const struct job *job);
void stats_tracker_start(struct stats_tracker *stats_tracker, const struct job *job);
void stats_tracker_leave(struct stats_tracker *stats_tracker, const struct job *job, bool started);
