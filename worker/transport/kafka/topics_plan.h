/* Between the two halves of topics.h: what a namespace needs (topics.c), and asking the brokers for it
 * (topics_plan.c). */
#pragma once

#include "transport/kafka/topics.h"

enum {
    MAX_TOPIC_PLANS = TOPIC_KIND_COUNT + PRIORITY_COUNT
};

struct topic_plan {
    const char *name;
    int partitions;
    const char *const *config; /* KEY, VALUE, ..., NULL */
};

/* Blocks until the topics exist and have leaders. */
bool topic_plans_carry_out(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                           struct error *error);
