/* A decode worker's listener. It lets in the prefill workers that pass the handshake. Until then, connections
 * are few, small and short-lived. */
#pragma once

#include "base/tcp.h"
#include "fleet/prefill/handshake.h"
#include "fleet/prefill/kv_link.h"

/* Takes the link, which has sent its welcome and expects nothing. */
typedef void kv_listener_handler(void *context, struct kv_link *kv_link,
                                 const char name[PREFILL_NAME_LENGTH]);

struct kv_listener;

/* The endpoint and the credentials outlive it. */
struct kv_listener *kv_listener_new(struct event_base *loop, const struct tcp_port *tcp_port,
                                    const struct credentials *credentials,
                                    kv_listener_handler *on_authenticated, void *context);
void kv_listener_free(struct kv_listener *kv_listener);
