/* A decode worker's listener. It lets in the prefill workers that pass the handshake. Until then, connections
 * are few, small and short-lived. */
#pragma once

#include "base/endpoint.h"
#include "fleet/prefill/handshake.h"
#include "fleet/prefill/link.h"

/* Takes the link, which has sent its welcome and expects nothing. */
typedef void door_handler(void *context, struct link *link, const char name[ERRAND_NAME_LENGTH]);

struct door;

/* The endpoint and the credentials outlive the door. */
struct door *door_new(struct event_base *loop, const struct endpoint *endpoint,
                      const struct credentials *credentials, door_handler *on_entered, void *context);
void door_free(struct door *door);
