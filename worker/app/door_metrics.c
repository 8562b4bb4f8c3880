/* The summary in the log, and the figures that --http serves. Its `self` is the worker. */
#include "app/door.h"

static bool is_wanted(const struct settings *settings) {
    (void)settings;
    return true;
}

static void *open_door(struct worker *worker, struct error *error) {
    (void)error;
    worker->metrics = metrics_new(worker->loop);
    return worker;
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct worker *worker = self;
    struct metrics_source source = {
        .model_name = worker->settings->served_model_name,
        .model = worker->checkpoint.model,
        .service = worker->service,
        .prefix_caching = worker->settings->prefix_caching,
        .kafka = worker->kafka,
        .summary_interval_s = worker->settings->log_interval_s,
    };
    metrics_start(worker->metrics, &source);
    worker_door_started(worker, NULL);
    return true;
}

static void stop(void *self) {
    worker_door_stopped(self, true);
}

static void free_door(void *self) {
    struct worker *worker = self;
    metrics_free(worker->metrics);
}

const struct door DOOR_METRICS = {is_wanted, open_door, start, NULL, stop, free_door};
