/* A command's link to Kafka, and the event loop that serves it. The command runs that a step at a time, and
 * callbacks come only during a step. */
#pragma once

#include "client/timeouts.h"
#include "kafka/producer.h"

/* Zeroed before session_open, but perhaps for `written_kind`. */
struct session {
    struct kafka_link link;
    struct outbox *outbox;        /* for cancels, and other records that are no jobs */
    rd_kafka_resp_err_t refusal;  /* the latest of those, for session_flush to explain */
    enum topic_kind written_kind; /* what a missing right is blamed on; at first the requests */
    struct watch *tick;
    bool has_failed;
    struct error failure;
};

/* For a command that writes a record or two. */
extern const struct producer_options ONE_OFF_WRITES;

/* With `options` it has a producer, and blocks until a broker answers that. Call session_close whatever the
 * result. */
bool session_open(struct session *session, const struct kafka_settings *settings,
                  const struct producer_options *options, struct error *error);
void session_close(struct session *session);

/* Blocks until a broker answers the client, and says so if that takes a while. */
bool session_connect(rd_kafka_t *client, const struct kafka_settings *settings, struct error *error);

/* The producer's client, for metadata and administration until the next step. */
rd_kafka_t *session_client(const struct session *session);

/* Blocks until one of the namespace's topics exists, creating it if need be. */
bool session_ensure_topic(const struct session *session, enum topic_kind kind, struct error *error);

/* Waits up to a tenth of a second for events, and runs their callbacks. Fails if one of those has called
 * kafka_link_fail. */
bool session_step(struct session *session, struct error *error);

/* Steps until the broker has what was written to a topic, and fails if it refuses or takes too long. */
bool session_flush(struct session *session, enum topic_kind kind, struct error *error);

/* Blocks until the broker has a cancel, as job_client_cancel takes it. */
bool session_cancel(struct session *session, const char *id, const char *origin, struct error *error);

/* Returns false. */
bool session_explain_refusal(const struct session *session, enum topic_kind kind, rd_kafka_resp_err_t refusal,
                             struct error *error);
