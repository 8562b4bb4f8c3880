/* A worker's whole Kafka side.
 *
 *     requests -> intake/ -> work topic -> work/ -> service -> tokens
 *
 * Every call and callback is on the loop's thread. */
#pragma once

#include "fleet/heartbeat.h"
#include "records/kv_events.h"
#include "transport/kafka/intake/arrival.h"
#include "transport/kafka/work/work.h"

/* What it points to outlives the transport. */
struct kafka_transport_settings {
    const struct kafka_settings *kafka;
    const char *worker;
    const char *model;
    int partitions; /* of the work topic, if it has to be created */
    struct reply_policy reply_policy;
    const char *redis; /* or NULL */
    enum routing_mode routing_mode;
    int routing_deadline_ms;
    int drain_ms;       /* for streams to finish at a stop, if other workers could not continue them */
    bool takes_no_jobs; /* it joins no group and registers no model, but publishes its KV events */

    void *context;
    /* It has the fleet key, and waits for kafka_transport_join. */
    void (*on_registered)(void *context);
    /* It has joined its consumer groups, or has none to join. */
    void (*on_joined)(void *context);
    /* Unless `orderly`, the broker did not answer in time, and the process ends without freeing it. */
    void (*on_stopped)(void *context, bool orderly);
    /* Must end the process. */
    void (*on_failure)(void *context, const struct error *error);
};

struct kafka_transport;

/* Blocks until the broker answers, and checks the topics. It creates none. */
struct kafka_transport *kafka_transport_new(struct event_base *loop,
                                            const struct kafka_transport_settings *settings,
                                            struct error *error);

/* Blocks until the topics exist. Before kafka_transport_start. */
bool kafka_transport_ensure_topics(const struct kafka_transport *transport, struct error *error);

/* Registers the model, reads what the namespace knows, and then joins the groups. Of `work`, the transport
 * fills in the model, the cancels, the registry and the routing; a worker that takes no jobs may give NULL.
 */
bool kafka_transport_start(struct kafka_transport *transport, const struct work_settings *work,
                           const struct kv_event_source *events, struct error *error);

/* During or after `on_registered`: lets it join its groups. Does nothing once it is stopping. */
void kafka_transport_join(struct kafka_transport *transport);

void kafka_transport_publish(struct kafka_transport *transport, const struct cache_event *events,
                             size_t count);
struct work_status kafka_transport_status(const struct kafka_transport *transport);

/* False once the brokers have not answered for a few seconds. */
bool kafka_transport_is_connected(const struct kafka_transport *transport);

/* Every model's backlog in Kafka; NULL unless this worker is the leader. Valid until control returns to the
 * event loop. */
const struct measured_queues *kafka_transport_queues(const struct kafka_transport *transport);

/* A secret that all the namespace's workers share, and that must reach no log and no Redis. NULL until it is
 * known, which is before the first job; then it never changes. */
const struct digest *kafka_transport_fleet_key(const struct kafka_transport *transport);

/* Hands every job over to the other workers, or to the next that starts. */
void kafka_transport_stop(struct kafka_transport *transport);

/* Once stopped in order, or if it was never started. */
void kafka_transport_free(struct kafka_transport *transport);
