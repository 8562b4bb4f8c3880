/* What the parts of the Kafka transport share. It outlives them all, and they all run on its loop. */
#pragma once

#include "base/loop.h"
#include "transport/kafka/topics.h"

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

static inline void kafka_link_fail(const struct kafka_link *link, const struct error *error) {
    link->on_failure(link->context, error);
}

static inline void kafka_link_fail_write(const struct kafka_link *link, const char *topic,
                                         rd_kafka_resp_err_t refusal) {
    struct error error;
    error_set(&error, ERROR_SETUP, "cannot write to %s (%s): check that it exists, and our rights to it",
              topic, rd_kafka_err2str(refusal));
    kafka_link_fail(link, &error);
}

/* `what` names stored data whose version is above ours. */
static inline void kafka_link_fail_newer(const struct kafka_link *link, const char *what) {
    struct error error;
    error_set(&error, ERROR_SETUP, "%s was written by a later version of Sluice: upgrade this worker", what);
    kafka_link_fail(link, &error);
}
