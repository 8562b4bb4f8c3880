/* One request that generates text, from its body to the end of its answer. */
#pragma once

#include "base/background.h"
#include "http/dialect.h"
#include "http/runner.h"

/* What all calls share. It outlives them. */
struct calls {
    struct event_base *loop;
    struct runner runner;
    size_t max_jobs;
    struct background *parsing;
    size_t job_count;
    size_t paused_count; /* of calls that wait for their client to read */
};

struct written_job {
    char *id;
    struct buffer body;
};

/* A valid body, and the jobs that it stands for. */
struct call_request {
    const struct dialect *dialect;
    char *id;
    int64_t arrived_ms; /* by the runner's clock */
    struct inquiry inquiry;
    struct written_job *jobs; /* [inquiry.job_count] */
};

extern const char CALL_SERVER_STOPPING[];

/* Starts the jobs, and answers the exchange later. Takes parts of the inquiry over. */
void call_begin(struct calls *calls, struct exchange *exchange, struct call_request *request,
                const char *model);
