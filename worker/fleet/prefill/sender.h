/* The KV sender of one remote prefill: it dials the decode worker, reads the request, runs it, and sends the
 * blocks as they are computed. */
#pragma once

#include "fleet/prefill/prefill_pool.h"

struct sender_listener {
    /* sender_load has changed. */
    void (*on_progress)(void *context);
    /* Must free the sender. */
    void (*on_ended)(void *context, uint64_t handle);
};

struct sender;

/* For an entry of the queue. `handle` names its prefix. NULL, with a warning, if it cannot be dialled. */
struct sender *sender_new(struct prefill_pool *pool, const char *entry, uint64_t handle,
                          const struct sender_listener *listener, void *context);
void sender_free(struct sender *sender);

void sender_take_reply(struct sender *sender, struct prefix_reply *reply);

/* Interactive, until the request has come. */
enum priority sender_priority(const struct sender *sender);

/* How many tokens are left to compute; an estimate, until the request has come. */
int sender_load(const struct sender *sender);
