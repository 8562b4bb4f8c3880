/* One request that generates text, from its body to the end of its answer. */
#pragma once

#include "base/loop.h"
#include "transport/http/dialect.h"
#include "transport/http/runner.h"

/* What all calls share. It outlives them. */
struct calls {
    struct event_base *loop;
    struct runner runner;
    size_t max_jobs;
    size_t job_count;
    size_t paused_count; /* of calls that wait for their client to read */
};

/* Answers the exchange, now or later. */
void call_start(struct calls *calls, const struct dialect *dialect, struct exchange *exchange);
