/* The inside of a group, shared by its two halves: membership (group.c) and offsets (group_offsets.c). */
#pragma once

#include <sys/queue.h>

#include "base/background.h"
#include "transport/kafka/group.h"
#include "transport/kafka/wakeup.h"

struct group_partition {
    TAILQ_ENTRY(group_partition) in_group;
    struct group *group;
    size_t topic_index;
    const char *topic;
    int32_t id;
    void *owner;
    rd_kafka_queue_t *queue;
    int64_t position; /* after the last record taken; negative when unknown */
    int64_t end;      /* of the log, when last asked */
    bool dirty;       /* has changed since it was last described */
    bool in_commit;
    bool leaving;
};

/* librdkafka sends the next rebalance event only after this one has been answered. */
enum rebalance {
    REBALANCE_NONE,
    REBALANCE_READING_COMMITS,
    REBALANCE_SETTLING,
    REBALANCE_COMMITTING,
};

struct group {
    const struct kafka_link *link;
    char *name;
    char *const *topics;
    const struct group_handler *handler;
    void *context;

    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    struct background *background;
    TAILQ_HEAD(, group_partition) partitions;

    enum rebalance rebalance;
    rd_kafka_topic_partition_list_t *moving; /* the partitions of that rebalance */
    int64_t rebalance_deadline_ms;
    struct watch *rebalance_timer;
    bool joined;
    bool wants_to_leave;
    bool closing;

    struct watch *commit_timer;
    bool committing;
    bool commit_overdue; /* the timer ran while a commit was under way */
    struct watch *ends_timer;
    bool reading_ends;
};

/* For the timers: the argument is the group. */
void group_start_commit(void *argument);
void group_read_ends(void *argument);

/* Fails the link if the refusal is for want of a right to the group, or to `topic` unless that is NULL. */
void group_check_rights(const struct group *group, rd_kafka_resp_err_t refusal, const char *topic);

void group_finish_commit(struct group *group, rd_kafka_event_t *result);
