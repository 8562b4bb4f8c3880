/* What intake settles about a job, once for all its attempts. It travels to the work topic in a header beside
 * the request's own key, value and headers. */
#pragma once

#include "base/error.h"
#include "kafka/producer.h"
#include "protocol/stored_format.h"

/* Owns its strings. */
struct forward {
    int32_t source; /* the request's partition */
    int64_t offset; /* and its offset */

    /* The counter rises with each job that a sender forwards, and is the same when a crash makes it forward
     * one again; 0 is never taken for a repeat. A sender is a partition of the requests, or for a job that
     * was moved the work partition that it left. */
    int64_t sender;
    int64_t counter;
    bool is_rerouted; /* it may have arrived and begun elsewhere before, as in a partition that is gone */
    int32_t moves;
    int64_t load; /* what routing expected it to add to its worker's */

    int64_t published_ms; /* when it arrived, by the brokers' clock */
    int64_t stamped_ms;   /* its producer's time, if the topic does not say when it arrived; else 0 */
    int64_t deadline_ms;  /* 0 for none */
    char *id;
    char *adapter;  /* the name that the job's `model` led to, if that is an adapter; or NULL */
    char *metadata; /* JSON text, or NULL */

    char *reply_topic; /* NULL for the tokens topic */
    int32_t reply_partition;
    int32_t tokens_partition; /* where the stream goes when there is no reply topic, or that fails */

    enum error_code rejection; /* unless ERROR_NONE, the job is only to be answered with this */
    char *reason;
    bool dead_letter;
};

/* The name of a sender that has no stored state. It is random, so that its counters may start anywhere. */
int64_t forward_new_sender(void);

void forward_origin(char origin[ORIGIN_SIZE], const struct forward *forward);

/* The seed of a job that names none. Below 2^53, so that any JSON reader can send it back. */
uint64_t forward_default_seed(const struct forward *forward);

/* The request's headers and ours, for the caller to destroy. */
rd_kafka_headers_t *forward_attach(const struct forward *forward, const struct kafka_record *request);

/* Sends the request with our header to a partition of a work topic. */
void forward_send(const struct forward *forward, const struct kafka_record *request, struct outbox *outbox,
                  const char *topic, int32_t partition);

/* Reads our header and removes it, which leaves the request as it was published. */
enum stored_status forward_detach(struct forward *forward, struct kafka_record *record);

void forward_free(struct forward *forward);
