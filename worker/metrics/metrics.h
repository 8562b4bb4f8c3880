/* What a worker tells of itself: the body of /metrics, and a summary in the log.
 * Every call is on the loop's thread. */
#pragma once

#include "service/service.h"

/* Of the jobs that come through Kafka. */
struct kafka_metrics {
    int64_t queued_jobs[PRIORITY_COUNT];
    int64_t oldest_queued_ms; /* Unix time; 0 for none */
    int partitions;
    int64_t jobs_done;
    int64_t jobs_failed;
    int64_t jobs_lost;
    int64_t jobs_inexact;
    int64_t takeovers;
    int64_t moves;
    int64_t routed_by_cache;
    int64_t routed_by_load;
    int64_t routed_blindly;
};

/* What it points to outlives the metrics. */
struct metrics_source {
    const char *model_name;
    const struct model_info *info;
    const struct service *service;
    bool prefix_caching;
    int summary_interval_s; /* 0 for no summary */

    struct kafka_metrics (*read_queue)(const void *queue);
    const void *queue; /* NULL without Kafka */
};

struct metrics;

struct metrics *metrics_new(struct event_base *loop);

/* Once the model is loaded. Until then there is nothing to count. */
void metrics_start(struct metrics *metrics, const struct metrics_source *source);

/* Appends the body for a request whose Accept header is `accept`, or NULL. Returns its content type. */
const char *metrics_write(struct metrics *metrics, struct buffer *out, const char *accept);

/* Takes NULL. */
void metrics_free(struct metrics *metrics);
