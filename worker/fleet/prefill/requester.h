/* The decode role. It holds a job with a long uncached prompt back from the engine, while a prefill worker
 * fills the cache for it. Whatever happens, the job then runs here, and computes what is still missing. */
#pragma once

#include "base/tcp.h"
#include "fleet/prefill/prefill_queue.h"

struct requester;

/* Becomes the service's connector. The pool and the endpoint outlive it. */
struct requester *requester_new(struct prefill_pool *pool, const struct tcp_port *tcp_port,
                                const struct prefill_queue_settings *settings, struct error *error);

/* Just before the service is freed. Takes NULL. */
void requester_free(struct requester *requester);
