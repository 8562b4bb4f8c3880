#include "service/lifecycle.h"

#include "base/clock.h"
#include "base/memory.h"

struct pausable {
    struct service *service;
    uint64_t handle;              /* 0 while it is paused */
    struct submission submission; /* points to the two below */
    struct choice_progress *progress;
    struct job_callbacks callbacks;
    void *context;
};

/* A job is accepted again after each pause. */
static void on_accepted(void *context, const struct job_info *info) {
    struct pausable *job = context;
    if (job->progress) {
        return;
    }
    job->progress = memory_new(info->choice_count, sizeof *job->progress);
    job->submission.progress = job->progress;
    job->submission.progress_count = info->choice_count;
    job->callbacks.on_accepted(job->context, info);
}

static void on_output(void *context, const struct output *output) {
    struct pausable *job = context;
    choice_progress_add(&job->progress[output->choice], output);
    job->callbacks.on_output(job->context, output);
}

static void on_error(void *context, const struct error *error) {
    struct pausable *job = context;
    job->callbacks.on_error(job->context, error);
}

void pausable_set_paused(struct pausable *job, bool paused) {
    static const struct job_callbacks callbacks = {on_accepted, on_output, on_error};
    if (paused) {
        service_withdraw(job->service, job->handle);
        job->handle = 0;
    } else if (job->handle == 0) {
        job->submission.waited_ms = clock_unix_ms() - job->submission.published_ms;
        job->handle = service_submit(job->service, &job->submission, &callbacks, job);
    }
}

struct pausable *pausable_start(struct service *service, struct job_body *body, enum priority priority,
                                int adapter, const struct job_callbacks *callbacks, void *context) {
    struct pausable *job = memory_new(1, sizeof *job);
    *job = (struct pausable){.service = service, .callbacks = *callbacks, .context = context};
    job->submission = (struct submission){
        .body = job_body_share(body),
        .published_ms = clock_unix_ms(),
        .priority = priority,
        .adapter = adapter,
    };
    evutil_secure_rng_get_bytes(&job->submission.default_seed, sizeof job->submission.default_seed);
    pausable_set_paused(job, false);
    return job;
}

void pausable_free(struct pausable *job) {
    service_withdraw(job->service, job->handle);
    choice_progress_free(job->progress, job->submission.progress_count);
    job_body_free(job->submission.body);
    free(job);
}
