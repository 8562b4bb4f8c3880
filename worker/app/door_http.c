/* --http: the OpenAI API, on this worker's own service. */
#include "app/door.h"
#include "base/memory.h"
#include "http/api.h"
#include "metrics/metrics.h"
#include "transport/http/local.h"
#include "transport/kafka/transport.h"

struct http_door {
    struct worker *worker;
    struct local_runner runner;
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

static void *open_door(struct worker *worker, struct error *error) {
    struct http_door *door = memory_new(1, sizeof *door);
    *door =
        (struct http_door){worker, {&worker->is_serving, worker->settings->watchdog_s, find_trouble, worker}};
    const struct api_settings wanted = {
        .http = &worker->settings->http,
        .runner = {&LOCAL_RUNNER_OPS, &door->runner},
        .write_metrics = write_metrics,
        .context = worker,
    };
    door->api = api_new(worker->loop, &wanted, error);
    if (!door->api) {
        free(door);
        return NULL;
    }
    return door;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct http_door *door = self;
    door->runner.service = door->worker->service;
    door->runner.model = door->worker->settings->served_model_name;
    char *where = memory_format("on http://%s", api_address(door->api));
    worker_door_started(door->worker, where);
    free(where);
    return true;
}

static void on_stopped(void *worker) {
    worker_door_stopped(worker, true);
}

static void stop(void *self) {
    struct http_door *door = self;
    api_stop(door->api, on_stopped, door->worker);
}

static void free_door(void *self) {
    struct http_door *door = self;
    api_free(door->api);
    free(door);
}

static bool is_wanted(const struct settings *settings) {
    return settings->http.address;
}

const struct door DOOR_HTTP = {is_wanted, open_door, start, NULL, stop, free_door};
