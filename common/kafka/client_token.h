/* Logging in with OAUTHBEARER. All of a program's clients share one token, which comes from a command or a
 * file and is read again before it expires. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "base/error.h"

struct kafka_token;

/* One of the two is NULL, and the other outlives the result. Reads nothing yet. */
struct kafka_token *kafka_token_new(const char *command, const char *file);

/* After its clients. Takes NULL. */
void kafka_token_free(struct kafka_token *token);

/* Before a client is made, from any thread. The first call blocks until there is a token. */
bool kafka_token_configure(struct kafka_token *token, rd_kafka_conf_t *conf, struct error *error);

/* Once it is made. It is then kept logged in by a thread of its own, whether or not it is polled. */
bool kafka_token_attach(rd_kafka_t *client, struct error *error);

/* From now on the client does not use its token, if it has one, and so may outlive it. */
void kafka_token_detach(rd_kafka_t *client);
