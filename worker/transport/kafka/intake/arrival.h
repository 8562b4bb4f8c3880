/* A record of the requests topic inside intake: its parsed envelope, and where its stream will go. */
#pragma once

#include "kafka/fetcher.h"
#include "kafka/forward_header.h"
#include "protocol/job_body.h"
#include "transport/kafka/intake/metadata_cache.h"
#include "transport/kafka/intake/registry_client.h"

/* Reply topics that the operator allows, beside those under the tokens topic. */
struct reply_policy {
    char *const *prefixes;
    size_t count;
};

struct arrival {
    struct kafka_message *message;
    struct job_body *body;      /* its value */
    size_t bytes;               /* of the whole message */
    struct kafka_record record; /* what is forwarded of it */
    int64_t taken_us;           /* monotonic */
    char *model;                /* as asked for, or NULL */
    enum priority priority;
    struct forward forward;
};

/* Takes ownership of the message. Every record becomes a job; an invalid one becomes a rejected job. */
void arrival_read(struct arrival *arrival, struct kafka_message *message, const struct kafka_link *link,
                  const struct reply_policy *policy);

/* Chooses the stream's partition. False while a lookup is pending. */
bool arrival_place_stream(struct arrival *arrival, const struct kafka_link *link,
                          struct metadata_cache *metadata_cache);

/* The job will end with `error`. An earlier rejection stays. */
void arrival_reject(struct arrival *arrival, const struct error *error);

void arrival_free(struct arrival *arrival);
