#include "transport/http/local.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "service/prepare.h"

static const char NO_MODEL[] = "no model is loaded";

struct local_job {
    struct service *service;
    uint64_t ticket;
    struct submission submission; /* points to the two below */
    char *body;
    struct choice_progress *progress;
    struct outcome outcome;
    void (*on_news)(void *context, const struct job_news *news);
    void *context;
};

/* A job is accepted again after each pause. */
static void on_accepted(void *context, const struct job_terms *terms) {
    struct local_job *job = context;
    if (job->progress) {
        return;
    }
    job->progress = memory_new(terms->choice_count, sizeof *job->progress);
    job->submission.progress = job->progress;
    job->submission.progress_count = terms->choice_count;
    job->outcome.usage.prompt_tokens = terms->prompt_tokens;
    job->outcome.warnings = json_array();
    for (size_t i = 0; i < terms->warning_count; i++) {
        json_array_append_new(job->outcome.warnings, json_string(terms->warnings[i]));
    }
}

static void on_output(void *context, const struct output *output) {
    struct local_job *job = context;
    if (job->outcome.usage.completion_tokens++ == 0) {
        job->outcome.usage.cached_tokens = output->cached_tokens;
    }
    tokens_push(&job->progress[output->choice].tokens, output->token.token);
    job->progress[output->choice].finished = output->finish != FINISH_NONE;

    struct delta delta = {0};
    delta_add(&delta, output, service_preparer(job->service)->tokenizer);
    job->on_news(job->context,
                 &(struct job_news){output->choice, &delta, output->last ? &job->outcome : NULL});
    delta_free(&delta);
}

static void on_error(void *context, const struct error *error) {
    struct local_job *job = context;
    job->outcome.error = *error;
    job->on_news(job->context, &(struct job_news){.outcome = &job->outcome});
}

/* A paused job holds no place in the engine; its tokens so far are all that it needs to go on exactly. */
static void set_paused(void *handle, bool paused) {
    static const struct job_listener listener = {on_accepted, on_output, on_error};
    struct local_job *job = handle;
    if (paused) {
        service_withdraw(job->service, job->ticket);
    } else {
        job->ticket = service_submit(job->service, &job->submission, &listener, job);
    }
}

static void *start(void *self, const struct job_order *order) {
    const struct local_runner *runner = self;
    struct local_job *job = memory_new(1, sizeof *job);
    *job =
        (struct local_job){.service = runner->service, .on_news = order->on_news, .context = order->context};
    job->body = memory_copy(order->body->data, order->body->length);
    job->submission = (struct submission){
        .body = job->body,
        .length = order->body->length,
        .published_ms = clock_unix_ms(),
        .priority = order->priority,
    };
    evutil_secure_rng_get_bytes(&job->submission.default_seed, sizeof job->submission.default_seed);
    set_paused(job, false);
    return job;
}

static void release(void *handle) {
    struct local_job *job = handle;
    service_withdraw(job->service, job->ticket);
    for (int i = 0; i < job->submission.progress_count; i++) {
        tokens_free(&job->progress[i].tokens);
    }
    json_decref(job->outcome.warnings);
    free(job->progress);
    free(job->body);
    free(job);
}

/* A failed device ends the process, so what is left to report is a step that the watchdog is about to end. */
static const char *check_health(void *self) {
    const struct local_runner *runner = self;
    bool stuck = runner->service &&
                 engine_step_age_ms(service_engine(runner->service)) > (int64_t)runner->watchdog_s * 1000 / 2;
    return stuck ? "the engine has been in one step for more than half of --watchdog-s" : NULL;
}

static const char *check_open(void *self) {
    const struct local_runner *runner = self;
    return runner->service ? NULL : NO_MODEL;
}

static const char *check_served(void *self) {
    const struct local_runner *runner = self;
    return *runner->is_serving ? check_health(self) : "the worker is starting";
}

static void list_models(void *self, json_t *names) {
    const struct local_runner *runner = self;
    if (runner->model) {
        json_array_append_new(names, json_string(runner->model));
    }
}

const char *local_resolve_model(void *self, const char *name, struct error *error) {
    const struct local_runner *runner = self;
    if (!runner->model) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "%s", NO_MODEL);
    } else if (name && strcmp(name, runner->model) != 0) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" is not served; the model is \"%s\"", name,
                  runner->model);
        return NULL;
    }
    return runner->model;
}

const struct runner_ops LOCAL_RUNNER_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = local_resolve_model,
    .start = start,
    .release = release,
    .set_paused = set_paused,
    .tokenize = local_tokenize,
    .detokenize = local_detokenize,
};
