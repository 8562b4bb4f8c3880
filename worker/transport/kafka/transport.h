/* A worker's whole Kafka side.
 *
 *     requests -> intake/ -> work topic -> work/ -> service -> tokens
 *
 * Every call and callback is on the loop's thread. */
#pragma once

#include "protocol/kv_events.h"
#include "transport/kafka/intake/arrival.h"
#include "transport/kafka/work/work.h"

/* What it points to outlives the transport. */
struct kafka_transport_settings {
    const struct kafka_settings *kafka;
    const char *worker;
    const char *model;
    int partitions; /* of the work topic, should it have to be made */
    struct reply_policy reply_policy;
    const char *redis; /* or NULL */
    enum routing_mode routing_mode;

    void *context;
    /* It takes jobs now. */
    void (*on_joined)(void *context);
    /* Unless `orderly`, the broker did not answer in time, and the process ends without freeing it. */
    void (*on_stopped)(void *context, bool orderly);
    /* Must end the process. */
    void (*on_failure)(void *context, const struct error *error);
};

struct kafka_transport;

/* Blocks until the broker answers and the topics exist. */
struct kafka_transport *kafka_transport_new(struct event_base *loop,
                                            const struct kafka_transport_settings *settings,
                                            struct error *error);

/* Registers the model, reads what the namespace knows, and then joins the groups. Of `work`, the transport
 * fills in the model, the cancels and the routing. */
bool kafka_transport_start(struct kafka_transport *transport, const struct work_settings *work,
                           const struct kv_event_source *events, struct error *error);

void kafka_transport_publish(struct kafka_transport *transport, const struct cache_event *events,
                             size_t count);
struct work_status kafka_transport_status(const struct kafka_transport *transport);

/* Hands every job over to the other workers, or to the next that starts. */
void kafka_transport_stop(struct kafka_transport *transport);

/* Once stopped in order, or if it was never started. */
void kafka_transport_free(struct kafka_transport *transport);
