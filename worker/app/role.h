/* What --role adds to a worker: nothing, or one of the two sides of fleet/prefill. */
#pragma once

#include "app/settings.h"
#include "fleet/prefill/provider.h"
#include "fleet/prefill/requester.h"

/* Set `settings` and zero the rest. Call role_free whatever happens, just before the service is freed. */
struct role {
    const struct settings *settings;
    bool listens;
    struct tcp_port tcp_port;
    struct prefill_pool pool;
    struct requester *requester;
    struct provider *provider;
};

/* Takes the port that the role needs. */
bool role_listen(struct role *role, struct error *error);

/* Calls `on_started`, now or from the loop, once the worker does all that its role asks. A job that
 * is submitted before that may miss the prefill workers. */
bool role_start(struct role *role, const struct prefill_pool *pool, const struct digest *fleet_key,
                void (*on_started)(void *context), void *context, struct error *error);

/* Calls `on_stopped`, now or from the loop. Give the same `context` as to role_start. */
void role_stop(struct role *role, void (*on_stopped)(void *context), void *context);

void role_free(struct role *role);
