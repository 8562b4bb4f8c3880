/* A decode worker's side of the prefill queue in Redis: when to use it, and what became of each entry.
 * A prefill's name has PREFILL_NAME_LENGTH characters, and needs no NUL. */
#pragma once

#include "fleet/prefill/prefill_pool.h"

enum {
    MAX_PREFILL_LIMIT = 1 << 24 /* as for the options */
};

/* Redis may override the first two. */
struct prefill_queue_settings {
    int max_local_length;
    int max_queue_size;
    int timeout_ms;
    const char *address; /* outlives the queue */

    /* Called once, from the loop: the pool's workers and limits are known, or Redis is known to be down. */
    void (*on_ready)(void *context);
    void *ready_context;
};

struct prefill_queue_listener {
    /* The queue was full, or had no worker. */
    void (*on_declined)(void *context, const char *name);
    /* It is no longer in the queue: taken, most likely. May come again, and for a prefill that has ended. */
    void (*on_gone)(void *context, const char *name);
    /* Nothing that is in the queue will be taken. */
    void (*on_no_workers)(void *context, const char *reason);
};

struct prefill_queue;

/* Fails only for a URL that it cannot use. */
struct prefill_queue *prefill_queue_new(const struct prefill_pool *pool,
                                        const struct prefill_queue_settings *settings,
                                        const struct prefill_queue_listener *listener, void *context,
                                        struct error *error);
void prefill_queue_free(struct prefill_queue *prefill_queue);

/* Whether a prefill of so many tokens is one to send away, and there is a worker to take it. */
bool prefill_queue_would_take(const struct prefill_queue *prefill_queue, int tokens);

/* Queues a prefill, unless Redis is down. */
bool prefill_queue_add(struct prefill_queue *prefill_queue, const char *name, enum priority priority);

/* Removes an entry that was added, whatever became of it. */
void prefill_queue_remove(struct prefill_queue *prefill_queue, const char *name, enum priority priority);
