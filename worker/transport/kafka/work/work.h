/* The consumer of a model's work topics: claims the jobs of this worker's partitions, and runs them. */
#pragma once

#include "fleet/routing/routing.h"
#include "registry/registry.h"
#include "service/service.h"
#include "transport/kafka/group/group.h"
#include "transport/kafka/work/cancels.h"

/* What it points to outlives the work. */
struct work_settings {
    const char *model;
    struct cancels *cancels;
    const struct registry *registry;
    int stream_interval_ms;

    /* All NULL for a retired model that is not this worker's own, whose jobs are only to be refused. */
    struct service *service;
    struct routing *routing;
    const struct tokenizer *tokenizer;
    const struct model_info *info;
};

struct work_status {
    int64_t jobs_done;
    int64_t jobs_failed;
    int64_t jobs_lost;    /* of the failed, those that were removed from Kafka unanswered */
    int64_t jobs_inexact; /* of the done */
    int64_t takeovers;
    int64_t moves;
    int64_t routed[ROUTED_COUNT];
    int64_t unfinished_jobs;             /* this and the next include the backlog in Kafka */
    int64_t queued_jobs[PRIORITY_COUNT]; /* that have not started */
    int64_t oldest_queued_ms;            /* Unix time; 0 for none */
    int partitions;                      /* of the interactive topic */
};

struct work;

/* Joins the model's consumer group. The control topic must have been read first. */
struct work *work_new(const struct kafka_link *link, const struct work_settings *settings,
                      struct error *error);

struct group *work_group(const struct work *work);

/* Call it when a cancel request has been added. */
void work_check_cancels(struct work *work);

/* While its model is retired, jobs that have not started end in model_not_found. */
void work_set_retired(struct work *work, bool retired);

struct work_status work_status(const struct work *work);

/* As routing_settings.read_load. */
int64_t work_read_load(const struct work *work, struct load_report *report);

/* After its group has left. */
void work_free(struct work *work);
