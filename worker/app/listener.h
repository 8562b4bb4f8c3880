/* A running worker, and its listeners: the ways by which jobs come in, or events go out. Each listener has a
 * file of its own here and a row in serve.c. Every call is on the loop's thread. */
#pragma once

#include "app/checkpoint.h"
#include "metrics/metrics.h"

struct worker {
    struct event_base *loop;
    const struct settings *settings;
    char *id;
    struct checkpoint checkpoint; /* zeroed, and `service` NULL, until a model is loaded */
    struct service *service;
    struct metrics *metrics;
    const struct kafka_transport *kafka; /* NULL without --brokers */
    bool is_serving;                     /* from the line that announces it until the signal to stop */
};

struct listener {
    bool (*is_wanted)(const struct settings *settings);

    /* Takes its port or finds its broker, before the model is loaded. Returns what the rest get as `self`,
     * or NULL. */
    void *(*open)(struct worker *worker, struct error *error);

    /* The service exists. Calls worker_listener_started, now or from the loop. */
    bool (*start)(void *self, struct error *error);

    /* May be NULL. */
    void (*on_cache_events)(void *self, const struct cache_event *events, size_t count);

    /* Calls worker_listener_stopped, now or from the loop, in bounded time. It may never have started. */
    void (*stop)(void *self);

    /* Before the service is freed; after a failure at the start, without `stop`. */
    void (*free)(void *self);
};

extern const struct listener LISTENER_HTTP;
extern const struct listener LISTENER_GRPC;
extern const struct listener LISTENER_ZMQ;
extern const struct listener LISTENER_KAFKA;

/* `where` ends the sentence "worker W serves MODEL ...", as in "on http://127.0.0.1:8000". It is copied.
 * A listener that takes no jobs gives NULL. */
void worker_listener_started(struct worker *worker, const char *where);

/* Unless `orderly`, the listener cannot be freed, and the process ends once the others have stopped. */
void worker_listener_stopped(struct worker *worker, bool orderly);

/* For a worker that has no service yet: takes over a loaded checkpoint, leaving it zeroed, then starts the
 * service and every listener. `settings` are the worker's from then on, and outlive it. On failure the worker
 * has no service, and the checkpoint is still the caller's. */
bool worker_serve(struct worker *worker, struct checkpoint *checkpoint, const struct settings *settings,
                  struct error *error);
