/* A decode worker's listener. It lets in the prefill workers that pass the handshake. Until then, connections
 * are few, small and short-lived. */
#pragma once

#include "base/endpoint.h"
#include "fleet/prefill/handshake.h"
#include "fleet/prefill/link.h"

/* Takes the link, which has sent its welcome and expects nothing. */
typedef void reception_handler(void *context, struct link *link, const char name[ERRAND_NAME_LENGTH]);

struct reception;

/* The endpoint and the credentials outlive the reception. */
struct reception *reception_new(struct event_base *loop, const struct endpoint *endpoint,
                                const struct credentials *credentials, reception_handler *on_entered,
                                void *context);
void reception_free(struct reception *reception);
