/* A worker's metrics: the body of /metrics, and a summary in the log.
 * Every call is on the loop's thread. */
#pragma once

#include "service/service.h"
#include "transport/kafka/kafka_transport.h"

/* What it points to outlives the metrics. */
struct metrics_source {
    const char *model_name;
    const struct model_info *info;
    const struct service *service;
    bool prefix_caching;
    int summary_interval_s; /* 0 for no summary */

    const struct kafka_transport *kafka; /* NULL without Kafka */
};

struct metrics;

struct metrics *metrics_new(struct event_base *loop);

/* Once the model is loaded. Until then there is nothing to count. */
void metrics_start(struct metrics *metrics, const struct metrics_source *source);

/* Appends the body for a request whose Accept header is `accept`, or NULL. Returns its content type. */
const char *metrics_write(struct metrics *metrics, struct buffer *out, const char *accept);

/* Takes NULL. */
void metrics_free(struct metrics *metrics);

/* The text form of that body (prometheus.c). */
void prometheus_write(struct buffer *out, const struct metrics_source *source);
