/* One request that generates text, from its body to the end of its answer. */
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

struct written_job {
    char *id;
    struct job_body *body;
};

/* A valid body, and the jobs that it stands for. */
struct api_call_request {
    const struct endpoint *endpoint;
    char *id;
    int64_t arrived_ms; /* by the executor's clock */
    struct parsed_request parsed;
    struct written_job *jobs; /* [parsed request.job_count] */
};

extern const char CALL_SERVER_STOPPING[];

/* Starts the jobs, and answers the exchange later. Takes parts of the parsed request over. */
void api_call_begin(struct calls *calls, struct exchange *exchange, struct api_call_request *request,
                    const char *model);
