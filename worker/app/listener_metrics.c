/* The summary in the log, and the figures that --http serves. Its `self` is the worker. */
#include "app/listener.h"
#include "transport/kafka/kafka_transport.h"

static bool is_wanted(const struct settings *settings) {
    (void)settings;
    return true;
}

static void *open_listener(struct worker *worker, struct error *error) {
    (void)error;
    worker->metrics = metrics_new(worker->loop);
    return worker;
}

static struct kafka_metrics read_queue(const void *kafka) {
    struct work_status work = kafka_transport_status(kafka);
    return (struct kafka_metrics){
        .queued_jobs = {work.queued_jobs[PRIORITY_INTERACTIVE], work.queued_jobs[PRIORITY_BATCH]},
        .oldest_queued_ms = work.oldest_queued_ms,
        .partitions = work.partitions,
        .jobs_done = work.jobs_done,
        .jobs_failed = work.jobs_failed,
        .jobs_lost = work.jobs_lost,
        .jobs_inexact = work.jobs_inexact,
        .takeovers = work.takeovers,
        .moves = work.moves,
        .routed_by_cache = work.routed[ROUTED_BY_CACHE],
        .routed_by_load = work.routed[ROUTED_BY_LOAD],
        .routed_blindly = work.routed[ROUTED_BLINDLY],
    };
}

static bool start(void *self, struct error *error) {
    (void)error;
    struct worker *worker = self;
    struct metrics_source source = {
        .model_name = worker->settings->served_model_name,
        .info = runner_model_info(worker->checkpoint.runner),
        .service = worker->service,
        .prefix_caching = worker->settings->prefix_caching,
        .summary_interval_s = worker->settings->log_interval_s,
        .read_queue = read_queue,
        .queue = worker->kafka,
    };
    metrics_start(worker->metrics, &source);
    worker_listener_started(worker, NULL);
    return true;
}

static void stop(void *self) {
    worker_listener_stopped(self, true);
}

static void free_listener(void *self) {
    struct worker *worker = self;
    metrics_free(worker->metrics);
}

const struct listener LISTENER_METRICS = {is_wanted, open_listener, start, NULL, stop, free_listener};
