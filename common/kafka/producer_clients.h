/* The librdkafka client behind a producer, and its replacement when it has failed for good. Every call but
 * producer_clients_current is on the loop's thread. */
#pragma once

#include "kafka/link.h"
#include "kafka/wakeup.h"

struct producer_clients;

/* Rings `wakeup` when there are events. */
struct producer_clients *producer_clients_new(const struct kafka_link *link, struct wakeup *wakeup,
                                              struct error *error);
void producer_clients_free(struct producer_clients *clients);

rd_kafka_t *producer_clients_current(const struct producer_clients *clients);

/* The next delivery reports, for the caller to destroy; or NULL. Errors are dealt with here. */
rd_kafka_event_t *producer_clients_poll(struct producer_clients *clients);

/* Whether a record's error is the client's fault and not the record's. The client has then failed. */
bool producer_clients_blame(struct producer_clients *clients, rd_kafka_resp_err_t code);
bool producer_clients_has_failed(const struct producer_clients *clients);

/* A client that has failed, or is stale, is given no more records. It reports on those that it has for about
 * a second more, since what it leaves unreported may be written twice. */
bool producer_clients_is_usable(const struct producer_clients *clients);

/* Then this replaces it, at most once a second. True if it did. */
bool producer_clients_renew(struct producer_clients *clients);
