/* One call of an endpoint that runs jobs, from its body to the end of its answer. */
#pragma once

#include "base/background.h"
#include "http/endpoints/endpoint.h"
#include "http/executor.h"

/* What all calls share. It outlives them. */
struct calls {
    struct event_base *loop;
    struct executor executor;
    size_t max_jobs;
    struct background *parsing;
    size_t job_count;
    size_t paused_count; /* of calls that wait for their client to read */
};

/* Takes the request's body, and answers the exchange, now or later. A large body is parsed off the loop. */
void api_call_begin(struct calls *calls, const struct endpoint *endpoint, struct exchange *exchange);
