/* The worker's heartbeat: writes its status and its cached blocks to Redis every second, for dashboards and
 * autoscalers. Redis may be down, slow or flushed at any time. That blocks nothing, and the keys are complete
 * again soon after. Every call is on the loop's thread. docs/redis.md describes the keys. */
#pragma once

#include "base/error.h"
#include "base/watch.h"
#include "cache/cache_event.h"
#include "engine/engine.h"

enum {
    HEARTBEAT_TTL_S = 6 /* of every key */
};

/* A model's queue as measured in Kafka. It is shown while none of the model's own workers takes jobs. */
struct measured_queue {
    const char *model;
    int64_t jobs;
    int64_t batch_jobs; /* those of them that have PRIORITY_BATCH */
    int64_t oldest_ms;  /* Unix time; 0 for none */
};

struct measured_queues {
    struct measured_queue *items;
    size_t count;
};

/* What changes while a worker runs. */
struct worker_status {
    const char *state; /* "starting", "ready", "no-broker" or "stopping" */
    struct engine_stats engine;
    int64_t jobs_done;
    int64_t jobs_failed;
    int64_t remote_prefills; /* these three as in fleet/prefill/prefill_pool.h */
    int64_t remote_prefills_failed;
    int64_t remote_blocks;
    int64_t queued_jobs;       /* not started yet, including this worker's backlog in Kafka */
    int64_t queued_batch_jobs; /* those of them that have PRIORITY_BATCH */
    int64_t oldest_queued_ms;  /* Unix time at which the oldest of them was published; 0 for none */
    const struct measured_queues *measured; /* NULL unless this worker is the leader */
};

/* The strings outlive the heartbeat. */
struct heartbeat_settings {
    const char *url;
    const char *namespace;
    const char *worker;
    const char *model;
    const char *device;
    const char *role; /* "both", "decode", or "prefill", which counts for no queue */
    const struct model_info *info;

    void *context;
    void (*read_status)(void *context, struct worker_status *status);
    /* Called once, from the loop: the keys are written, or the first try has failed and been logged. */
    void (*on_first_attempt)(void *context);
};

struct heartbeat;

/* Fails only for a URL that it cannot use. */
struct heartbeat *heartbeat_new(struct event_base *loop, const struct heartbeat_settings *settings,
                                struct error *error);

void heartbeat_note_cache_events(struct heartbeat *heartbeat, const struct cache_event *events, size_t count);

/* Writes the status now, without waiting for the next heartbeat. */
void heartbeat_refresh(struct heartbeat *heartbeat);

/* Removes the worker's keys, then calls `on_left` from the loop: within a second, whatever Redis does. */
void heartbeat_leave(struct heartbeat *heartbeat, void (*on_left)(void *context));

void heartbeat_free(struct heartbeat *heartbeat);
