/* Making librdkafka clients, with the settings that every Sluice program needs. */
#pragma once

#include <librdkafka/rdkafka.h>
#include <stddef.h>

#include "base/error.h"
#include "kafka/client_token.h"

enum {
    /* The most that a producer gathers into one batch; a larger record goes alone. librdkafka does not split
     * a batch that a topic's limit refuses. */
    KAFKA_BATCH_BYTES = 64 << 10
};

/* Outlives the clients made from it. */
struct kafka_settings {
    const char *brokers;
    const char *namespace;
    char *const *properties; /* [property_count] the user's KEY=VALUE, which override ours */
    size_t property_count;
    struct kafka_token *token; /* or NULL */
};

/* `defaults` is KEY, VALUE, ..., NULL, or NULL: this client's own settings. A producer is idempotent and
 * partitions as the Java client does; a consumer commits nothing by itself. `events` is a mask of
 * RD_KAFKA_EVENT_*. librdkafka's own lines go to our log at debug level. */
rd_kafka_t *kafka_client_new(const struct kafka_settings *settings, rd_kafka_type_t type,
                             const char *const *defaults, int events, struct error *error);

/* Use it in place of rd_kafka_destroy, which can wait for ever: for one, if a fetch was answered just after
 * it was stopped, and its topic has since been deleted. This leaves such a client behind after two seconds,
 * so a client must borrow no memory, such as a record's value, and OpenSSL must not clean up at exit. */
void kafka_client_free(rd_kafka_t *client);

/* Whether the client must be replaced. From 2.1 on, librdkafka ignores metadata whose leader epoch is below
 * one that it has seen, and a topic that is made again starts at epoch 0. The client then never fetches from
 * that topic, nor learns who leads it. Rarely, the cause is only a broker that lags, so the next client must
 * go on where this one was. Looking up partitions and offsets still works. Any thread may ask. */
bool kafka_client_is_stale(const rd_kafka_t *client);

/* Blocks until a broker answers; otherwise says why none did, and what to do. It gives up early when TLS or
 * the login is refused. Call it before the client's queue is served elsewhere. */
bool kafka_client_connect(rd_kafka_t *client, const struct kafka_settings *settings, int timeout_ms,
                          struct error *error);

/* The same, and halfway through the wait `on_waiting` is told what is known. */
bool kafka_client_connect_with_progress(rd_kafka_t *client, const struct kafka_settings *settings,
                                        int timeout_ms, void (*on_waiting)(const struct error *so_far),
                                        struct error *error);

/* Returns false, and names the missing ACL: an `operation` such as "Read", on a "topic" or a "group". */
bool kafka_client_lacks_right(struct error *error, const char *operation, const char *kind, const char *name);

/* Returns false, and says why the client has failed for good. */
bool kafka_client_explain_failure(rd_kafka_t *client, struct error *error);

/* Logs an error event, unless it is only a lost connection and `connections` is off.
 * False means that the client has failed for good. */
bool kafka_client_note_error(rd_kafka_t *client, rd_kafka_event_t *event, bool connections,
                             struct error *error);

/* Logs an error that came in place of a record, and steps over a batch that would cause it for ever.
 * False means that we may not read the topic. */
bool kafka_client_note_fetch_error(const rd_kafka_message_t *message, struct error *error);

/* Empties the main queue of a client that gets nothing but errors there. */
void kafka_client_discard_errors(rd_kafka_t *client);
