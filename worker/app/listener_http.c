/* --http: the OpenAI API, on this worker's own service. */
#include "app/listener.h"
#include "base/memory.h"
#include "http/api.h"
#include "metrics/metrics.h"
#include "transport/http/local_executor.h"
#include "transport/kafka/kafka_transport.h"

struct http_listener {
    struct worker *worker;
    struct local_executor executor;
    struct api *api;
};

static const char *write_metrics(void *context, struct buffer *out, const char *accept) {
    const struct worker *worker = context;
    return metrics_write(worker->metrics, out, accept);
}

static const char *find_trouble(const void *context) {
    const struct worker *worker = context;
    return worker->kafka && !kafka_transport_is_connected(worker->kafka) ? "Kafka does not answer" : NULL;
}

static void *open_listener(struct worker *worker, struct error *error) {
    struct http_listener *listener = memory_new(1, sizeof *listener);
    *listener = (struct http_listener){
        worker, {&worker->is_serving, worker->settings->watchdog_s, find_trouble, worker}};
    const struct api_settings wanted = {
        .http = &worker->settings->http,
        .executor = {&LOCAL_EXECUTOR_OPS, &listener->executor},
        .write_metrics = write_metrics,
        .context = worker,
    };
    listener->api = api_new(worker->loop, &wanted, error);
    if (!listener->api) {
        free(listener);
        return NULL;
    }
    return listener;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct http_listener *listener = self;
    listener->executor.service = listener->worker->service;
    listener->executor.model = listener->worker->settings->served_model_name;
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
