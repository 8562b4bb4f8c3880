#include "transport/http/local_executor.h"

#include <string.h>

#include "base/memory.h"
#include "engine/named_adapters.h"
#include "records/record.h"
#include "service/lifecycle.h"
#include "service/prepare.h"

static const char NO_MODEL[] = "no model is loaded";

struct local_job {
    struct lifecycle lifecycle;
    void (*on_event)(void *context, const struct job_event *event);
    void *context;
};

static void on_output(void *context, const struct output *output) {
    struct local_job *job = context;
    struct delta delta = {0};
    delta_add(&delta, output, service_preparer(job->lifecycle.service)->tokenizer);
    const struct outcome *outcome = output->last ? lifecycle_outcome(&job->lifecycle) : NULL;
    job->on_event(job->context,
                  &(struct job_event){output->choice, &delta, outcome, &job->lifecycle.outcome.usage});
    delta_free(&delta);
}

static void on_error(void *context, const struct error *error) {
    struct local_job *job = context;
    job->lifecycle.outcome.error = *error;
    job->on_event(job->context, &(struct job_event){.outcome = &job->lifecycle.outcome});
}

static void set_paused(void *handle, bool paused) {
    struct local_job *job = handle;
    if (paused) {
        lifecycle_pause(&job->lifecycle);
    } else {
        lifecycle_resume(&job->lifecycle, clock_unix_ms());
    }
}

static const struct model_info *facts_of(const struct local_executor *executor) {
    return &service_preparer(executor->service)->info;
}

static void *start(void *self, const struct job_spec *spec) {
    const struct local_executor *executor = self;
    struct local_job *job = memory_new(1, sizeof *job);
    *job = (struct local_job){
        .lifecycle = {executor->service, .callbacks = {NULL, on_output, on_error}, .context = job},
        .on_event = spec->on_event,
        .context = spec->context,
    };
    int adapter = named_adapter_find(facts_of(executor), spec->model);
    lifecycle_start(&job->lifecycle, spec->body, spec->priority, adapter);
    return job;
}

static void release(void *handle) {
    struct local_job *job = handle;
    lifecycle_free(&job->lifecycle);
    free(job);
}

/* A failed device ends the process, so what is left to report is a step that the watchdog is about to end. */
static const char *check_health(void *self) {
    const struct local_executor *executor = self;
    bool stuck = executor->service && engine_step_age_ms(service_engine(executor->service)) >
                                          (int64_t)executor->watchdog_s * 1000 / 2;
    return stuck ? "the engine has been in one step for more than half of --watchdog-s" : NULL;
}

static const char *check_open(void *self) {
    const struct local_executor *executor = self;
    return executor->service ? NULL : NO_MODEL;
}

static const char *check_served(void *self) {
    const struct local_executor *executor = self;
    const char *trouble =
        *executor->is_serving ? executor->find_trouble(executor->worker) : "the worker is starting";
    return trouble ? trouble : check_health(self);
}

static void list_models(void *self, json_t *names) {
    const struct local_executor *executor = self;
    if (!executor->model) {
        return;
    }
    json_array_append_new(names, json_string(executor->model));
    for (int adapter = 1; adapter <= named_adapter_count(facts_of(executor)); adapter++) {
        json_array_append_new(names, json_string(named_adapter_name(facts_of(executor), adapter)));
    }
}

static void explain_missing(const struct local_executor *executor, const char *name, struct error *error) {
    struct buffer adapters = {0};
    named_adapters_join(&adapters, facts_of(executor), UINT64_MAX);
    error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" is not served; the model is \"%s\"%s%s", name,
              executor->model, adapters.length > 0 ? ", with the adapters " : "", buffer_text(&adapters));
    buffer_free(&adapters);
}

static const char *resolve_model(void *self, const char *name, struct error *error) {
    const struct local_executor *executor = self;
    if (!executor->model) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "%s", NO_MODEL);
    } else if (name && strcmp(name, executor->model) != 0) {
        int adapter = named_adapter_find(facts_of(executor), name);
        if (adapter == 0) {
            explain_missing(executor, name, error);
        }
        return named_adapter_name(facts_of(executor), adapter);
    }
    return executor->model;
}

const struct executor_ops LOCAL_EXECUTOR_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = resolve_model,
    .start = start,
    .release = release,
    .set_paused = set_paused,
};
