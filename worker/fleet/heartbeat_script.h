/* The commands that enter a worker in Redis and take it out. Each also brings up to date the keys that sum
 * over all workers. docs/redis.md describes the keys. */
#pragma once

#include <stdint.h>

#include "redis/redis_command.h"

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

/* Starts a heartbeat; the caller adds the worker's fields, each a name and a value. `measured` may be NULL.
 */
void heartbeat_script_begin(struct redis_command *command, const char *namespace, const char *worker,
                            const struct measured_queues *measured);

void heartbeat_script_leave(struct redis_command *command, const char *namespace, const char *worker);
