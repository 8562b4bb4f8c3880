/* The routing table in Redis, as commands and replies: each worker's load report and cached prefixes. Reports
 * lag, so routers also record their own decisions at once. A charge is the load of a job that was routed to a
 * worker since its last report; a promise is a prefix that the worker is about to cache. docs/redis.md
 * describes the keys. */
#pragma once

#include "fleet/routing/policy.h"
#include "redis/redis.h"

/* Names one model's table. */
struct routing_table {
    const char *namespace;
    const char *model;
};

/* The key of the set of a worker's cached prefixes, for the caller to free. */
char *routing_table_prefixes_key(const char *namespace, const char *worker);

/* Replaces the worker's load report, and clears its charges. NULL removes the worker. */
void routing_table_write_report(struct redis_command *command, struct routing_table table, const char *worker,
                                const struct load_report *report);

/* Asks for every live worker's load report, and its prefix match with each job. Add each job's keys in
 * turn. */
void routing_table_begin_lookup(struct redis_command *command, struct routing_table table);
void routing_table_add_keys(struct redis_command *command, const struct prefix_keys *keys, int first);

/* Returns the candidates, which borrow from `reply`. */
struct candidate *routing_table_read_lookup(int *count, const redisReply *reply, size_t job_count);
void routing_table_free_candidates(struct candidate *candidates, int count);

/* Charges routed jobs to their workers, and promises the prefix keys that those workers lack. */
void routing_table_begin_charges(struct redis_command *command, struct routing_table table);
void routing_table_add_charge(struct redis_command *command, const struct query *query,
                              const struct candidate *candidate);

/* For a job that moves away before it has started, so that its prefix attracts no more jobs. */
void routing_table_retract_promise(struct redis_command *command, struct routing_table table,
                                   const char *worker, const struct prefix_keys *keys);
