/* What we keep with each librdkafka client, as its opaque. Only client*.c use it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "kafka/client_token.h"

struct kafka_client_state {
    struct kafka_token *token;  /* or NULL */
    pthread_mutex_t token_lock; /* held while the client uses the token */
    bool logs_debug;            /* the user has asked for librdkafka's debug lines */

    /* The latest run of metadata that the client has ignored, in monotonic time. */
    _Atomic int64_t first_ignored_ms;
    _Atomic int64_t last_ignored_ms;
    atomic_bool is_stale;
};

/* Gives the client its state and its log, once the user's properties are set. The caller frees the state if
 * no client is made. */
struct kafka_client_state *kafka_client_state_new(rd_kafka_conf_t *conf, struct kafka_token *token);

/* From now on, rd_kafka_destroy frees the state. */
void kafka_client_state_hand_over(struct kafka_client_state *state, rd_kafka_t *client);
