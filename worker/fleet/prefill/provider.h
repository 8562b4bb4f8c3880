/* The prefill role. It shows itself in Redis, and takes prefills from the queue as it has room for them. */
#pragma once

#include "fleet/prefill/prefill_pool.h"

struct provider;

/* Becomes the service's connector. The pool outlives it. Calls `on_settled` once, from the loop, when decode
 * workers can see it or the first try has failed and been logged. */
struct provider *provider_new(struct prefill_pool *pool, void (*on_settled)(void *context), void *context,
                              struct error *error);

/* Drops its prefills, which their decode workers then finish, and leaves Redis. Then calls `on_stopped` from
 * the loop: within a second, whatever Redis does. */
void provider_stop(struct provider *provider, void (*on_stopped)(void *context));

/* Before the service is freed. Takes NULL. */
void provider_free(struct provider *provider);
