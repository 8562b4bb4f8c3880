#include "transport/http/local_executor.h"

#include <string.h>

#include "base/memory.h"
#include "engine/named_adapters.h"
#include "records/record.h"
#include "service/lifecycle.h"
#include "service/prepare.h"

static const char NO_MODEL[] = "no model is loaded";

struct local_job {
    struct service *service;
    struct pausable *run;
    struct outcome outcome;
    void (*on_event)(void *context, const struct job_event *event);
    void *context;
};

static void on_accepted(void *context, const struct job_info *info) {
    struct local_job *job = context;
    job->outcome.usage.prompt_tokens = info->prompt_tokens;
    job->outcome.warnings = json_array();
    for (size_t i = 0; i < info->warning_count; i++) {
        json_array_append_new(job->outcome.warnings, json_string(info->warnings[i]));
    }
}

static void on_output(void *context, const struct output *output) {
    struct local_job *job = context;
    if (job->outcome.usage.completion_tokens == 0) {
        job->outcome.usage.cached_tokens = output->cached_tokens;
    }
    job->outcome.usage.completion_tokens += output_has_token(output);
    struct delta delta = {0};
    delta_add(&delta, output, service_preparer(job->service)->tokenizer);
    job->on_event(job->context,
                  &(struct job_event){output->choice, &delta, output->last ? &job->outcome : NULL,
                                      &job->outcome.usage});
    delta_free(&delta);
}

static void on_error(void *context, const struct error *error) {
    struct local_job *job = context;
    job->outcome.error = *error;
    job->on_event(job->context, &(struct job_event){.outcome = &job->outcome});
}

static void set_paused(void *handle, bool paused) {
    struct local_job *job = handle;
    pausable_set_paused(job->run, paused);
}

static const struct model_info *facts_of(const struct local_executor *executor) {
    return &service_preparer(executor->service)->info;
}

static void *start(void *self, const struct job_spec *spec) {
    static const struct job_callbacks callbacks = {on_accepted, on_output, on_error};
    const struct local_executor *executor = self;
    struct local_job *job = memory_new(1, sizeof *job);
    *job = (struct local_job){
        .service = executor->service, .on_event = spec->on_event, .context = spec->context};
    int adapter = named_adapter_find(facts_of(executor), spec->model);
    job->run = pausable_start(executor->service, spec->body, spec->priority, adapter, &callbacks, job);
    return job;
}

static void release(void *handle) {
    struct local_job *job = handle;
    pausable_free(job->run);
    json_decref(job->outcome.warnings);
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
