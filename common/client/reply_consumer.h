/* Reads the partitions to which workers write streams: those of a given address, or one partition of a reply
 * topic that many clients share. It belongs to the link's loop. Choosing what to read blocks, and comes
 * before consumer_start, so that no record written afterwards is missed. */
#pragma once

#include "kafka/consumer.h"

/* Where streams go. */
struct reply_address {
    const char *topic; /* NULL: the tokens topic */
    int32_t partition; /* -1: all, since a stream's partition depends on how many there were when it began */
};

static const struct reply_address USUAL_ADDRESS = {.partition = -1};

enum reply_start {
    REPLIES_FROM_START,
    REPLIES_FROM_NOW,
    REPLIES_FROM_NOW_OR_LATER, /* the topic or the partition may not exist yet */
};

/* A topic NS.tokens.SUFFIX. Its clients share it, so none leaves anything behind that retention does not
 * remove. Two that have the same partition tell their records apart by key. */
struct reply_topic {
    const char *suffix;
    int partitions;
    /* A client writes an empty record to its partition now and then, and a new one takes a partition without
     * a recent record. Otherwise the partition goes by the client's name. */
    bool has_heartbeats;
};

extern const struct reply_topic BATCH_REPLIES;
extern const struct reply_topic GATEWAY_REPLIES;

/* Gets each record that has a value. `is_fallback` is for those of reply_consumer_read_fallback. */
typedef void reply_handler(void *context, const struct kafka_message *message, bool is_fallback);

/* Zeroed before reply_consumer_open. Others may read the first group of members, and use `consumer`. */
struct reply_consumer {
    struct consumer *consumer;
    char *topic; /* the shared one, or NULL */
    int32_t partition;

    const struct kafka_link *link;
    const struct reply_topic *shared_topic;
    reply_handler *on_record;
    void *context;
    struct subscription *shared;
    struct log_span *spans; /* [partitions of `shared` at the start] */
    bool was_replaced;      /* and it has yet to come back */
    struct outbox *heartbeats;
    struct watch *heartbeat_timer;
    int64_t alive_until_ms;
    struct kafka_link fallback_link; /* whose failure is only a warning */
    struct consumer *fallback;       /* NULL until it is needed */
    bool reads_fallback;
    bool is_fallback_denied;
};

/* It is to read a partition of `shared`, or if that is NULL the addresses that it will follow. Call
 * reply_consumer_close whatever the result, before the link's. */
bool reply_consumer_open(struct reply_consumer *replies, const struct kafka_link *link,
                         const struct reply_topic *shared, reply_handler *on_record, void *context,
                         struct error *error);
void reply_consumer_close(struct reply_consumer *replies);

/* Adds an address. With the `id` of the only job that is wanted, its likeliest partition is fetched first. */
bool reply_consumer_follow(struct reply_consumer *replies, struct reply_address address,
                           enum reply_start start, const char *id, struct error *error);

/* Takes a partition of the shared topic, from now on, and creates the topic if need be. That is `partition`
 * if it exists. If the topic comes back with fewer partitions, it takes another. */
bool reply_consumer_share(struct reply_consumer *replies, const char *name, int32_t partition,
                          struct error *error);

/* These two make the reading of the shared topic begin early enough for older jobs. The first is false if the
 * log no longer has that offset; the second takes a time by the brokers' clock. */
bool reply_consumer_reach_back(struct reply_consumer *replies, int32_t partition, int64_t offset);
bool reply_consumer_reach_back_to_time(struct reply_consumer *replies, int64_t since_ms, struct error *error);

/* An offset of its shared partition that the stream of a job yet to be published cannot come before. */
int64_t reply_consumer_offset(const struct reply_consumer *replies);

/* True from when its shared partition is deleted until it reads another. */
bool reply_consumer_is_absent(const struct reply_consumer *replies);

/* Whether the brokers answer. It blocks for up to a second. */
bool reply_consumer_is_connected(const struct reply_consumer *replies);

/* Whether a heartbeat has come back lately. */
bool reply_consumer_is_alive(const struct reply_consumer *replies);

/* A worker that cannot write a job's reply topic puts the error on the tokens topic. That may be busy with
 * others' streams, so it is read only on demand: from a time by the brokers' clock, until the stop. No record
 * comes twice. Without the right to read it, there is one warning. */
void reply_consumer_read_fallback(struct reply_consumer *replies, int64_t since_ms);
void reply_consumer_stop_fallback(struct reply_consumer *replies);

/* As consumer_has_read_until, of all that it is reading. */
bool reply_consumer_has_read_until(struct reply_consumer *replies, int64_t when_ms);
