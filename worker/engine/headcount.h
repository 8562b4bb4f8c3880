/* Counts the engine's jobs, by priority and by adapter, as they come, start and leave. */
#pragma once

#include "engine/engine.h"

/* Zeroed at first. */
struct headcount {
    struct engine_stats stats; /* it writes the figures of jobs and adapters, and no others */
    int waiting[MAX_ADAPTERS + 1];
    int running[MAX_ADAPTERS + 1];
};

void headcount_receive(struct headcount *headcount, const struct job *job);
void headcount_start(struct headcount *headcount, const struct job *job);
void headcount_leave(struct headcount *headcount, const struct job *job, bool started);
