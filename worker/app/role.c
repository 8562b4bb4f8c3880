#include "app/role.h"

#include <unistd.h>

#include "base/log.h"

bool role_listen(struct role *role, struct error *error) {
    if (role->settings->role != ROLE_DECODE) {
        return true;
    }
    role->listens = tcp_listen(&role->tcp_port, role->settings->kv_listen, error);
    if (!role->listens) {
        return error_prefix(error, "--kv-listen");
    }
    log_info("prefill workers deliver to %s (--kv-listen)", role->tcp_port.address);
    return true;
}

static bool start_requester(struct role *role, void (*on_started)(void *context), void *context,
                            struct error *error) {
    const struct prefill_queue_settings wanted = {
        .max_local_length = role->settings->max_local_prefill_length,
        .max_queue_size = role->settings->max_prefill_queue_size,
        .timeout_ms = role->settings->remote_prefill_timeout_ms,
        .address = role->tcp_port.address,
        .on_ready = on_started,
        .ready_context = context,
    };
    role->requester = requester_new(&role->pool, &role->tcp_port, &wanted, error);
    return role->requester;
}

bool role_start(struct role *role, const struct prefill_pool *pool, const struct digest *fleet_key,
                void (*on_started)(void *context), void *context, struct error *error) {
    role->pool = *pool;
    prefill_pool_join(&role->pool, fleet_key);
    if (role->settings->role == ROLE_PREFILL) {
        role->provider = provider_new(&role->pool, on_started, context, error);
        return role->provider;
    }
    if (role->settings->role == ROLE_DECODE) {
        return start_requester(role, on_started, context, error);
    }
    on_started(context);
    return true;
}

void role_stop(struct role *role, void (*on_stopped)(void *context), void *context) {
    if (role->provider) {
        provider_stop(role->provider, on_stopped);
    } else {
        on_stopped(context);
    }
}

void role_free(struct role *role) {
    provider_free(role->provider);
    requester_free(role->requester);
    if (role->listens) {
        close(role->tcp_port.descriptor);
    }
}
