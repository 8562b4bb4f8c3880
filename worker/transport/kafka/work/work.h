/* Runs the jobs of this worker's partitions of its model's work topic. It claims only a few more than the
 * engine has room for: the backlog stays in Kafka. */
#pragma once

#include "service/service.h"
#include "transport/kafka/feed.h"
#include "transport/kafka/group.h"

struct work_settings {
    struct service *service;
    const struct tokenizer *tokenizer;
    const struct model_facts *facts;
    int stream_interval_ms;
};

struct work_status {
    int64_t jobs_done;
    int64_t jobs_failed;
    int64_t queued_jobs;      /* that are not in the service yet, those in Kafka too */
    int64_t oldest_queued_ms; /* Unix time; 0 for none */
    int partitions;
};

struct work;

struct work *work_new(const struct kafka_link *link, const struct work_settings *settings,
                      struct error *error);

/* The control topic, which must be read before work_join. */
struct feed_source work_control_source(struct work *work);

bool work_join(struct work *work, struct error *error);

/* NULL before work_join. */
struct group *work_group(const struct work *work);

struct work_status work_status(const struct work *work);

/* After its group, if it has one, has left. */
void work_free(struct work *work);
