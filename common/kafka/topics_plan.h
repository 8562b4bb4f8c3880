/* Between the parts of topics.h: what a namespace needs (topics.c), finding and awaiting topics
 * (topics_plan.c), creating them (topics_create.c) and checking their settings (topics_check.c).
 * Every call blocks. */
#pragma once

#include "kafka/topics.h"

enum {
    MAX_TOPIC_PLANS = TOPIC_KIND_COUNT + PRIORITY_COUNT,
    MAX_TOPIC_SETTINGS = 4,
    TOPIC_REQUEST_MS = 10000
};

struct topic_setting {
    const char *name;
    const char *value;
    const char *fallback; /* for a service that refuses `value`; or NULL */
    bool is_portable;     /* managed services take the fallback, or the value if it has none */
    bool is_needed;       /* the topic is not created without it */
};

extern const struct topic_setting TOPIC_DATED_ON_ARRIVAL;
extern const struct topic_setting TOPIC_COMPACTED;
extern const struct topic_setting TOPIC_UNCOMPACTED;

struct topic_plan {
    const char *name;
    int partitions;
    int least_batch_bytes;                                        /* that its max.message.bytes must allow */
    const struct topic_setting *settings[MAX_TOPIC_SETTINGS + 1]; /* ending in NULL */
};

/* Fails where topic_plans_carry_out or topic_plans_mend would, as far as that shows without any change. */
bool topic_plans_check(rd_kafka_t *client, const struct topic_plan *plans, size_t count, struct error *error);

/* Until the topics exist and have leaders. */
bool topic_plans_carry_out(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                           struct error *error);

/* Warns of the topics that are on one broker of several. */
void topic_plans_warn_of_replicas(rd_kafka_t *client, const struct topic_plan *plans, size_t count);

/* Creates the topics, without the settings that the brokers refuse. */
bool topic_plans_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count, int broker_count,
                        struct error *error);

/* Fails only if we may not create them. */
bool topic_plans_may_create(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                            int broker_count, struct error *error);

/* Refuses a topic whose cleanup.policy loses records. One whose settings we cannot read passes. */
bool topic_plans_check_cleanup(rd_kafka_t *client, const struct topic_plan *plans, size_t count,
                               struct error *error);

/* The same; then it alters what it can, and warns of the rest. Unless NULL, `unread` is set to a topic whose
 * settings we have no right to read, if there is one. */
bool topic_plans_mend(rd_kafka_t *client, const struct topic_plan *plans, size_t count, const char **unread,
                      struct error *error);

/* A broker's own setting, or 0 if it does not tell us. */
long topic_broker_default(rd_kafka_t *client, const char *name);
