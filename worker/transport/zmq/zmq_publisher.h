/* KV events over ZeroMQ, as vLLM sends them: see docs/streams.md. Every call is on the loop's thread. */
#pragma once

#include "base/error.h"
#include "base/watch.h"
#include "records/kv_events.h"

/* The strings outlive the publisher. */
struct zmq_publisher_settings {
    const char *endpoint;
    const char *replay_endpoint; /* or NULL */
    const char *topic;
};

struct zmq_publisher;

/* Logs where its sockets are. */
struct zmq_publisher *zmq_publisher_new(struct event_base *loop,
                                        const struct zmq_publisher_settings *settings, struct error *error);

void zmq_publisher_add(struct zmq_publisher *publisher, const struct kv_event_source *source,
                       const struct cache_event *events, size_t count);
void zmq_publisher_add_cleared(struct zmq_publisher *publisher);

/* Waits a moment for what is still unsent. */
void zmq_publisher_free(struct zmq_publisher *publisher);
