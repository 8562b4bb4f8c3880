/* The gateway's runner: jobs go to the requests topic, and their streams come back to a mailslot. */
#pragma once

#include "fleet/registry.h"
#include "producer-tools/gateway/mailslot.h"
#include "transport/http/runner.h"
#include "transport/kafka/feed.h"

/* Set the link's loop, settings, on_failure and context, and zero the rest. */
struct queue {
    struct kafka_link link;
    struct mailslot *mailslot;
    struct feed *models;
    struct registry registry;
    struct map jobs; /* by id */
};

extern const struct runner_ops QUEUE_RUNNER_OPS;

/* Blocks until the broker answers and the topics exist. Call queue_close whatever the result. */
bool queue_open(struct queue *queue, struct error *error);

/* Whether it knows the models, and replies reach it. */
bool queue_is_connected(const struct queue *queue);

/* Whether the broker has all that was sent, cancels too. */
bool queue_is_flushed(const struct queue *queue);

/* After every job has been released. */
void queue_close(struct queue *queue);
