/* A namespace comes into being when a worker or a gateway makes its topics. The other commands add topics
 * only to one that exists, so that a mistyped --namespace leaves nothing behind.
 * The calls block, and need a client that has connected. */
#pragma once

#include "kafka/client.h"

/* False only when Kafka says that none of its main topics exists. */
bool namespace_exists(rd_kafka_t *client, const char *namespace);

/* Returns false, and names the namespace that was probably meant. */
bool namespace_explain_missing(rd_kafka_t *client, const char *namespace, struct error *error);

/* Until it exists, saying so at once. Fails at an interrupt, or at a monotonic deadline unless that is 0. */
bool namespace_await(rd_kafka_t *client, const char *namespace, int64_t deadline_ms, struct error *error);
