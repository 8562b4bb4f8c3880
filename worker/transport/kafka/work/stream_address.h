/* The topic and partition of a job's stream, and the key and headers that its records carry. */
#pragma once

#include "kafka/forward_header.h"
#include "kafka/producer.h"
#include "records/record.h"

/* Owns all that it points to. */
struct address {
    char *topic;
    int32_t partition;
    char *id;
    char origin[ORIGIN_SIZE];
    rd_kafka_headers_t *headers;      /* the request's tracing headers, or NULL */
    rd_kafka_headers_t *last_headers; /* for the final record: all of the request's, or NULL */
};

struct address stream_address_of(const struct kafka_link *link, const struct forward *job,
                                 const struct kafka_record *request);

/* The same in the journal topic, where an unstreamed job saves its progress. */
struct address stream_address_in_journal(const struct kafka_link *link, const struct forward *job);

/* Fills in the record's id and origin, and sends it. Returns its length. */
size_t stream_address_send(const struct address *address, struct outbox *outbox, struct record *record);

void stream_address_free(struct address *address);
