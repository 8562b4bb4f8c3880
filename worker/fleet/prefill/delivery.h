/* One prefill, on the prefill worker: it dials the decode worker, takes the order, runs it, and sends the
 * blocks as they are computed. */
#pragma once

#include "fleet/prefill/pool.h"

struct delivery_listener {
    /* delivery_load has changed. */
    void (*on_progress)(void *context);
    /* Must free the delivery. */
    void (*on_ended)(void *context, uint64_t ticket);
};

struct delivery;

/* For an entry of the queue. `ticket` names its chain. NULL, with a warning, if it cannot be dialled. */
struct delivery *delivery_new(struct prefill_pool *pool, const char *entry, uint64_t ticket,
                              const struct delivery_listener *listener, void *context);
void delivery_free(struct delivery *delivery);

void delivery_take_reply(struct delivery *delivery, struct chain_reply *reply);

/* Interactive, until the order has come. */
enum priority delivery_priority(const struct delivery *delivery);

/* How many tokens are left to compute; a guess, until the order has come. */
int delivery_load(const struct delivery *delivery);
