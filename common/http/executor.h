/* What the HTTP API needs from whatever runs its jobs: the worker's own service, or the queue.
 * Every call and callback is on the loop's thread. */
#pragma once

#include "base/clock.h"
#include "protocol/job_body.h"
#include "protocol/priority.h"
#include "protocol/stream_decoder.h"

/* New output of a job, or its end. Valid during the callback, and until the job is released. */
struct job_event {
    size_t choice;
    const struct delta *delta;     /* or NULL */
    const struct outcome *outcome; /* NULL until the job's last event */
    const struct usage *usage;     /* with a delta: the prompt's part, as far as it is known */
};

#define EXECUTOR_PAST_DEADLINE "the job was not finished by its deadline"

struct job_spec {
    const char *id;        /* never used before; the body has it too */
    const char *model;     /* as `resolve_model` gave it */
    struct job_body *body; /* a JSON object with at least one member */
    enum priority priority;
    /* On the monotonic clock; 0 for none. The job then ends in ERROR_DEADLINE_EXCEEDED, with the message
     * above. */
    int64_t deadline_ms;
    const char *request_id;
    const char *traceparent; /* or NULL */

    /* Never called before `start` returns. It may release or pause any job. */
    void (*on_event)(void *context, const struct job_event *event);
    void *context;
};

struct executor_ops {
    /* Liveness, whether it accepts jobs, and whether they would run. Each returns why not, or NULL. */
    const char *(*check_health)(void *self);
    const char *(*check_open)(void *self);
    const char *(*check_served)(void *self);

    /* Appends the names that jobs may ask for. */
    void (*list_models)(void *self, json_t *names);

    /* The model or adapter that takes a job with this `model`, which may be NULL. The result lasts as the
     * executor does. */
    const char *(*resolve_model)(void *self, const char *name, struct error *error);

    /* Copies the spec, or shares its body, and returns the job. */
    void *(*start)(void *self, const struct job_spec *spec);

    /* Frees a job, and stops it unless it has ended. */
    void (*release)(void *job);

    /* The rest may be NULL. */
    int64_t (*now_ms)(void *self); /* Unix time by the clock that dates its jobs, if that is not ours */
    void (*set_paused)(void *job, bool paused);
};

struct executor {
    const struct executor_ops *ops;
    void *self;
};

static inline int64_t executor_now_ms(const struct executor *executor) {
    return executor->ops->now_ms ? executor->ops->now_ms(executor->self) : clock_unix_ms();
}
