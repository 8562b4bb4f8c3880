/* The commands that enter a worker in Redis and take it out. Each also brings up to date the keys that sum
 * over all workers. docs/redis.md describes the keys. */
#pragma once

#include "fleet/redis_command.h"

enum {
    ROSTER_LIFETIME_S = 6 /* of every key, from its last writing */
};

/* Starts a heartbeat; the caller adds the worker's fields, each a name and a value. */
void roster_begin_heartbeat(struct redis_command *command, const char *namespace, const char *worker);

void roster_write_departure(struct redis_command *command, const char *namespace, const char *worker);
