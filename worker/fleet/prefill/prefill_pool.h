/* A pool is the prefill and decode workers that can use each other's blocks. This is one worker's view of
 * its pool. docs/prefill.md describes the whole exchange, and the keys. */
#pragma once

#include "fleet/prefill/handshake.h"
#include "redis/redis.h"
#include "service/service.h"

/* The caller sets the first group of members, all of which outlive the pool. */
struct prefill_pool {
    struct event_base *loop;
    struct service *service;
    const struct model_info *info;
    const char *medium;
    const char *redis;
    const char *namespace;
    const char *model;
    const char *worker;

    struct credentials credentials;

    /* Since the start: */
    int64_t prefills;        /* all of whose blocks were sent, or received */
    int64_t failed_prefills; /* that were taken, or queued, and then given up */
    int64_t blocks;          /* sent, or received */
};

/* Sets the credentials. */
void prefill_pool_join(struct prefill_pool *pool, const struct digest *fleet_key);

/* Adds the key of one of the pool's queues. */
void prefill_pool_add_queue(struct redis_command *command, const struct prefill_pool *pool,
                            enum priority priority);

/* Starts an EVAL, to which the caller adds ARGV. The body has the keys `workers`, `interactive`, `batch` and
 * `limits`, and the Unix time `now`. The first three are sorted sets, scored by when each member expires, and
 * have no expired member; `enter(key, member, lifetime_ms)` adds one. */
void prefill_pool_begin_script(struct redis_command *command, const struct prefill_pool *pool,
                               const char *body);
