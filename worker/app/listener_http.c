/* --http: the HTTP APIs, with this worker's own service as their executor. */
#include <string.h>

#include "app/listener.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "http/api.h"
#include "metrics/metrics.h"
#include "records/record.h"
#include "service/lifecycle.h"
#include "service/prepare.h"
#include "transport/kafka/kafka_transport.h"

static const char NO_MODEL[] = "no model is loaded";

struct http_listener {
    struct worker *worker;
    struct api *api;
};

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

static const struct model_info *info_of(const struct worker *worker) {
    return &service_preparer(worker->service)->info;
}

static void *start_job(void *self, const struct job_spec *spec) {
    const struct worker *worker = self;
    struct local_job *job = memory_new(1, sizeof *job);
    *job = (struct local_job){
        .lifecycle = {worker->service, .callbacks = {NULL, on_output, on_error}, .context = job},
        .on_event = spec->on_event,
        .context = spec->context,
    };
    int adapter = named_adapter_find(info_of(worker), spec->model);
    job->lifecycle.body = job_body_share(spec->body);
    lifecycle_set_deadline(&job->lifecycle, worker->loop,
                           (struct deadline){spec->deadline_ms, EXECUTOR_PAST_DEADLINE});
    lifecycle_start(&job->lifecycle, spec->priority, adapter);
    return job;
}

static void release(void *handle) {
    struct local_job *job = handle;
    lifecycle_free(&job->lifecycle);
    free(job);
}

/* A failed device ends the process, so what is left to report is a step that the watchdog is about to end. */
static const char *check_health(void *self) {
    const struct worker *worker = self;
    bool stuck = worker->service && engine_step_age_ms(service_engine(worker->service)) >
                                        (int64_t)worker->settings->watchdog_s * 1000 / 2;
    return stuck ? "the engine has been in one step for more than half of --watchdog-s" : NULL;
}

static const char *check_open(void *self) {
    const struct worker *worker = self;
    return worker->service ? NULL : NO_MODEL;
}

static const char *check_served(void *self) {
    const struct worker *worker = self;
    if (!worker->is_serving) {
        return "the worker is starting";
    }
    bool is_cut_off = worker->kafka && !kafka_transport_is_connected(worker->kafka);
    return is_cut_off ? "Kafka does not answer" : check_health(self);
}

static void list_models(void *self, json_t *names) {
    const struct worker *worker = self;
    if (!worker->service) {
        return;
    }
    json_array_append_new(names, json_string(worker->settings->served_model_name));
    for (int adapter = 1; adapter <= named_adapter_count(info_of(worker)); adapter++) {
        json_array_append_new(names, json_string(named_adapter_name(info_of(worker), adapter)));
    }
}

static void explain_missing(const struct worker *worker, const char *name, struct error *error) {
    struct buffer adapters = {0};
    named_adapters_join(&adapters, info_of(worker), UINT64_MAX);
    error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" is not served; the model is \"%s\"%s%s", name,
              worker->settings->served_model_name, adapters.length > 0 ? ", with the adapters " : "",
              buffer_text(&adapters));
    buffer_free(&adapters);
}

static const char *resolve_model(void *self, const char *name, struct error *error) {
    const struct worker *worker = self;
    if (!worker->service) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "%s", NO_MODEL);
        return NULL;
    }
    if (!name || strcmp(name, worker->settings->served_model_name) == 0) {
        return worker->settings->served_model_name;
    }
    int adapter = named_adapter_find(info_of(worker), name);
    if (adapter == 0) {
        explain_missing(worker, name, error);
    }
    return named_adapter_name(info_of(worker), adapter);
}

static const struct executor_ops LOCAL_EXECUTOR_OPS = {
    .check_health = check_health,
    .check_open = check_open,
    .check_served = check_served,
    .list_models = list_models,
    .resolve_model = resolve_model,
    .start = start_job,
    .release = release,
    .set_paused = set_paused,
};

static const char *write_metrics(void *context, struct buffer *out, const char *accept) {
    const struct worker *worker = context;
    return metrics_write(worker->metrics, out, accept);
}

static void *open_listener(struct worker *worker, struct error *error) {
    const struct api_settings wanted = {
        .http = &worker->settings->http,
        .executor = {&LOCAL_EXECUTOR_OPS, worker},
        .write_metrics = write_metrics,
        .context = worker,
    };
    struct http_listener listener = {worker, api_new(worker->loop, &wanted, error)};
    return listener.api ? memory_copy(&listener, sizeof listener) : NULL;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct http_listener *listener = self;
    char *where = memory_format("on http://%s", api_address(listener->api));
    worker_listener_started(listener->worker, where);
    free(where);
    return true;
}

static void on_stopped(void *worker) {
    worker_listener_stopped(worker, true);
}

static void stop(void *self) {
    struct http_listener *listener = self;
    api_stop(listener->api, on_stopped, listener->worker);
}

static void free_listener(void *self) {
    struct http_listener *listener = self;
    api_free(listener->api);
    free(listener);
}

static bool is_wanted(const struct settings *settings) {
    return settings->http.address;
}

const struct listener LISTENER_HTTP = {is_wanted, open_listener, start, NULL, stop, free_listener};
