/* What the parts of the Kafka transport share. It outlives them all, and they all run on its loop. */
#pragma once

#include "base/watch.h"
#include "kafka/topics.h"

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
};

/* Names the topics and makes the producer. Call kafka_link_close whatever the result. */
bool kafka_link_open(struct kafka_link *link, struct error *error);
void kafka_link_close(struct kafka_link *link);

void kafka_link_fail(const struct kafka_link *link, const struct error *error);
void kafka_link_fail_write(const struct kafka_link *link, const char *topic, rd_kafka_resp_err_t refusal);

/* `what` names stored data whose version is above ours. */
void kafka_link_fail_newer(const struct kafka_link *link, const char *what);
