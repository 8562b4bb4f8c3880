/* The routing state in Redis, as commands and replies. docs/redis.md describes the keys. */
#pragma once

#include "fleet/routing/policy.h"
#include "redis/redis.h"

/* Where one model's state is. */
struct routing_table {
    const char *namespace;
    const char *model;
};

/* The set that a worker keeps its held prefixes in, for the caller to free. */
char *routing_table_prefixes_key(const char *namespace, const char *worker);

/* Replaces the worker's card, and what was charged to it since the last. With NULL the worker leaves. */
void routing_table_write_report(struct redis_command *command, struct routing_table routing_table,
                                const char *worker, const struct load_report *load_report);

/* Asks for every live worker's card, and how much of each job it has. Add each job's keys in turn. */
void routing_table_begin_lookup(struct redis_command *command, struct routing_table routing_table);
void routing_table_add_keys(struct redis_command *command, const struct prefix_keys *keys, int first);

/* Returns the candidates, which borrow from `reply`. */
struct candidate *routing_table_read_lookup(int *count, const redisReply *reply, size_t job_count);
void routing_table_free_candidates(struct candidate *candidates, int count);

/* Adds jobs to workers' loads, and promises them the keys that they lack, until their own state shows it. */
void routing_table_begin_charges(struct redis_command *command, struct routing_table routing_table);
void routing_table_add_charge(struct redis_command *command, const struct query *query,
                              const struct candidate *candidate);

/* For a job that leaves the worker before it has started, so that its prefix draws no others there. */
void routing_table_retract_promise(struct redis_command *command, struct routing_table routing_table,
                                   const char *worker, const struct prefix_keys *keys);
