/* A program's one producer. It keeps each partition's records in order, and never gives one up while the
 * broker is merely away, so whoever sends must slow down when its outbox fills. */
#pragma once

#include "kafka/kafka_record.h"
#include "kafka/link.h"

struct producer;

struct producer *producer_new(const struct kafka_link *link, struct error *error);

/* After every outbox has been closed. Drops what is unsent. */
void producer_free(struct producer *producer);

/* For metadata and administration, from any thread. A client that has failed is replaced, so ask again for
 * each task. */
rd_kafka_t *producer_client(const struct producer *producer);

/* Unix time by the brokers' clock, which is the one that dates jobs. */
int64_t producer_now_ms(const struct producer *producer);

/* What all outboxes, closed ones too, still wait for. */
struct unacknowledged {
    size_t records;
    size_t bytes;
};

struct unacknowledged producer_unacknowledged(const struct producer *producer);

/* One sender's records. */
struct outbox;

/* Called from the loop once for each record: with its offset, or with the error that refused it for good.
 * It may close the outbox. */
typedef void delivery_handler(void *context, rd_kafka_resp_err_t refusal, int64_t offset);

/* Where and when the broker has stored a record. */
struct receipt {
    int32_t partition;
    int64_t timestamp_ms;
    bool has_broker_time; /* the topic stamps records as it appends them */
};

/* During a delivery_handler's call for a record that was stored. */
struct receipt producer_receipt(const struct producer *producer);

static inline bool refusal_is_for_missing_partition(rd_kafka_resp_err_t refusal) {
    return refusal == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION || refusal == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
           refusal == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
           refusal == RD_KAFKA_RESP_ERR__DESTROY; /* of the partition, with the record in its queue */
}

/* `on_delivery` may be NULL only for an outbox that is closed before the loop goes on. */
struct outbox *outbox_new(struct producer *producer, delivery_handler *on_delivery, void *context);

/* Copies the record; a NULL value makes a tombstone. RD_KAFKA_PARTITION_UA chooses the partition by the key.
 */
void outbox_send(struct outbox *outbox, const char *topic, int32_t partition,
                 const struct kafka_record *record);

struct unacknowledged outbox_unacknowledged(const struct outbox *outbox);

/* Ends the callbacks; what was sent may still arrive. Takes NULL. */
void outbox_close(struct outbox *outbox);
