#include "service/lifecycle.h"

#include "base/clock.h"
#include "base/memory.h"

enum {
    CLOCK_CHECK_MS = 100 /* a transport's clock may jump, as when a worker learns the brokers' time */
};

void lifecycle_warn(struct lifecycle *job, const char *warning) {
    job->outcome.warnings = job->outcome.warnings ? job->outcome.warnings : json_array();
    json_array_append_new(job->outcome.warnings, json_string(warning));
}

static void on_accepted(void *context, const struct job_info *info) {
    struct lifecycle *job = context;
    if (job->callbacks.on_accepted) {
        job->callbacks.on_accepted(job->context, info);
    }
    if (job->is_accepted || job->handle == 0) {
        return;
    }
    job->is_accepted = true;
    history_choice(&job->history, info->choice_count - 1);
    job->outcome.usage.prompt_tokens = info->prompt_tokens;
    for (size_t i = 0; i < info->warning_count; i++) {
        lifecycle_warn(job, info->warnings[i]);
    }
}

/* After a pause the job finds its own blocks in the cache, which are no hits to report. */
static void on_output(void *context, const struct output *output) {
    struct lifecycle *job = context;
    if (!job->has_answered && !output_is_of_prompt(output)) {
        job->has_answered = true;
        job->outcome.usage.cached_tokens = output->cached_tokens;
    }
    choice_progress_add(&job->history.choices[output->choice], output);
    job->callbacks.on_output(job->context, output);
}

static void on_error(void *context, const struct error *error) {
    struct lifecycle *job = context;
    job->callbacks.on_error(job->context, error);
}

static void on_partial_result(void *context, const struct partial_result *result) {
    struct lifecycle *job = context;
    partial_results_add(&job->history.partial_results, result);
    if (job->callbacks.on_partial_result) {
        job->callbacks.on_partial_result(job->context, result);
    }
}

static int64_t time_left_ms(const struct lifecycle *job) {
    const struct deadline *deadline = &job->deadline;
    return deadline->at_ms - (deadline->now_ms ? deadline->now_ms(job->context) : clock_monotonic_ms());
}

static void await_deadline(struct lifecycle *job) {
    int64_t left_ms = MAX(time_left_ms(job), 0);
    watch_schedule(job->deadline_timer, job->deadline.now_ms ? MIN(left_ms, CLOCK_CHECK_MS) : left_ms);
}

static void check_deadline(void *context) {
    struct lifecycle *job = context;
    if (time_left_ms(job) > 0) {
        await_deadline(job);
        return;
    }
    struct error error;
    error_set(&error, ERROR_DEADLINE_EXCEEDED, "%s", job->deadline.message);
    lifecycle_pause(job);
    on_error(job, &error);
}

void lifecycle_set_deadline(struct lifecycle *job, struct event_base *loop, struct deadline deadline) {
    if (deadline.at_ms != 0) {
        job->deadline = deadline;
        job->deadline_timer = watch_timer(loop, check_deadline, job);
        await_deadline(job);
    }
}

void lifecycle_resume(struct lifecycle *job, int64_t now_ms) {
    static const struct job_callbacks callbacks = {on_accepted, on_output, on_error, on_partial_result};
    if (job->handle == 0) {
        job->submission.progress = job->history.choices;
        job->submission.progress_count = (int)job->history.choice_count;
        job->submission.partial_results = &job->history.partial_results;
        job->submission.waited_ms = MAX(now_ms - job->submission.published_ms, 0);
        job->handle = service_submit(job->service, &job->submission, &callbacks, job);
    }
}

void lifecycle_start(struct lifecycle *job, enum priority priority, int adapter) {
    job->submission = (struct submission){
        .body = job->body, .published_ms = clock_unix_ms(), .priority = priority, .adapter = adapter};
    evutil_secure_rng_get_bytes(&job->submission.default_seed, sizeof job->submission.default_seed);
    lifecycle_resume(job, job->submission.published_ms);
}

void lifecycle_pause(struct lifecycle *job) {
    if (job->handle != 0) {
        service_withdraw(job->service, job->handle);
        job->handle = 0;
    }
}

void lifecycle_restart(struct lifecycle *job) {
    history_restart(&job->history);
    json_array_clear(job->outcome.warnings);
    job->is_accepted = false;
}

const struct outcome *lifecycle_outcome(struct lifecycle *job) {
    struct outcome *outcome = &job->outcome;
    outcome->is_inexact = job->history.is_inexact;
    outcome->usage.completion_tokens = 0;
    for (size_t i = 0; i < job->history.choice_count; i++) {
        outcome->usage.completion_tokens += (int64_t)job->history.choices[i].tokens.count;
    }
    return outcome;
}

void lifecycle_free(struct lifecycle *job) {
    lifecycle_pause(job);
    watch_free(job->deadline_timer);
    history_free(&job->history);
    json_decref(job->outcome.warnings);
    job_body_free(job->body);
}
