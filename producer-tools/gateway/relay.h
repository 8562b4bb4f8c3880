/* The gateway's job executor: jobs go to the requests topic, and their streams come back on a partition of
 * NS.tokens.gateways. */
#pragma once

#include "client/job_client.h"
#include "http/executor.h"
#include "kafka/feed.h"
#include "registry/registry.h"

/* Set the link's loop, settings, on_failure and context, and zero the rest. */
struct relay {
    struct kafka_link link;
    struct job_client client;
    struct feed *models;
    struct registry registry;
};

extern const struct executor_ops RELAY_EXECUTOR_OPS;

/* Blocks until the broker answers and the topics exist. Call relay_close whatever the result. */
bool relay_open(struct relay *relay, struct error *error);

/* Whether it knows the models, and replies reach it. */
bool relay_is_connected(const struct relay *relay);

/* Whether the broker has all that was sent, cancels too. */
bool relay_is_flushed(const struct relay *relay);

/* After every job has been released. */
void relay_close(struct relay *relay);
