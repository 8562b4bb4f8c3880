/* The routing state in Redis, as commands and replies. docs/redis.md describes the keys. */
#pragma once

#include "fleet/routing/policy.h"
#include "redis/redis.h"

/* Where one model's state is. */
struct board {
    const char *namespace;
    const char *model;
};

/* The set that a worker keeps its held prefixes in, for the caller to free. */
char *board_prefixes_key(const char *namespace, const char *worker);

/* Replaces the worker's card, and what was charged to it since the last. With NULL the worker leaves. */
void board_write_card(struct redis_command *command, struct board board, const char *worker,
                      const struct card *card);

/* Asks for every live worker's card, and how much of each job it has. Add each job's keys in turn. */
void board_begin_lookup(struct redis_command *command, struct board board);
void board_add_keys(struct redis_command *command, const struct prefix_keys *keys, int first);

/* Returns the candidates, which borrow from `reply`. */
struct candidate *board_read_lookup(int *count, const redisReply *reply, size_t job_count);
void board_free_candidates(struct candidate *candidates, int count);

/* Adds jobs to workers' loads, and promises them the keys that they lack, until their own state shows it. */
void board_begin_charges(struct redis_command *command, struct board board);
void board_add_charge(struct redis_command *command, const struct query *query,
                      const struct candidate *candidate);

/* For a job that leaves the worker before it has started, so that its prefix draws no others there. */
void board_retract_promise(struct redis_command *command, struct board board, const char *worker,
                           const struct prefix_keys *keys);
