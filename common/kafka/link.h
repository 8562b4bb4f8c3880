/* What a program's producer and consumers share. It outlives them all, and they all run on its loop. */
#pragma once

#include "base/watch.h"
#include "kafka/topics.h"

/* All zero for a worker. */
struct producer_options {
    const char *linger_ms; /* NULL: the records of one turn of the loop are sent together when it ends */
    bool is_quiet;         /* a lost connection is no warning */
    /* A record for a missing topic waits for it, and a topic that stays deleted is made again. */
    bool waits_for_topics;
    /* The partitions of the requests take turns whatever the keys, so that jobs which are published together
     * cost one request, one fetch and one commit. */
    bool rotates_requests;
};

struct kafka_link {
    struct event_base *loop;
    const struct kafka_settings *settings;
    struct producer *producer;
    const char *worker;
    const char *model;
    char *topics[TOPIC_KIND_COUNT];
    struct work_topics work_topics; /* of `model` */

    /* Going on could lose a job. The process must end, and another worker takes over from the last commit. */
    void (*on_failure)(void *context, const struct error *error);
    void *context;

    bool is_read_only; /* it has no producer */
    struct producer_options producer_options;
};

/* Names the topics and makes the producer. Call kafka_link_close whatever the result. */
bool kafka_link_open(struct kafka_link *link, struct error *error);
void kafka_link_close(struct kafka_link *link);

void kafka_link_fail(const struct kafka_link *link, const struct error *error);
void kafka_link_fail_write(const struct kafka_link *link, const char *topic, rd_kafka_resp_err_t refusal);

/* `what` names stored data whose version is above ours. */
void kafka_link_fail_newer(const struct kafka_link *link, const char *what);
