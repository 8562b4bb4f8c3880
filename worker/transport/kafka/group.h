/* Membership of a consumer group: which partitions are ours, their records, and their commits.
 *
 * The broker refuses the commit of a worker that has lost its place. So an owner that writes nothing until a
 * commit has announced it can never act unknown to the next owner, who starts from that commit.
 *
 * Each partition has a queue of its own, which librdkafka stops filling when it is full: taking no records is
 * all the back-pressure that is needed, and no partition is ever paused. */
#pragma once

#include "base/buffer.h"
#include "transport/kafka/link.h"

enum {
    MAX_COMMIT_METADATA_BYTES = 4000 /* brokers allow 4,096 by default */
};

struct group;
struct group_partition;

/* `owner` is what on_assigned returned for the partition. */
struct group_handler {
    /* `offset` is the committed one, negative if there is none. Records start there. */
    void *(*on_assigned)(void *context, struct group_partition *partition, int64_t offset,
                         const char *metadata);
    /* Some partition may have records to take. Also follows each on_committed. */
    void (*on_records)(void *context);

    /* Returns the offset to commit now, and appends its metadata. A negative offset commits nothing. */
    int64_t (*describe)(void *owner, struct buffer *metadata);
    /* What `describe` last gave is stored. Not called once the partition is leaving. */
    void (*on_committed)(void *owner);

    /* A partition leaves in three steps: its owner stops starting things, gets a moment for its records to be
     * acknowledged, and after a last commit is freed. */
    void (*on_leaving)(void *owner);
    bool (*is_settled)(const void *owner);
    void (*on_released)(void *owner);
};

struct group_settings {
    const char *name;
    char *const *topics; /* [topic_count] they outlive the group, as the handler does */
    size_t topic_count;
    const char *const *properties; /* KEY, VALUE, ..., NULL: how much each partition's queue holds */
    const struct group_handler *handler;
    void *context;
};

/* Joins the group. */
struct group *group_new(const struct kafka_link *link, const struct group_settings *settings,
                        struct error *error);

/* Whether it has an assignment, even an empty one: false at first, and in the middle of a rebalance. */
bool group_has_joined(const struct group *group);

/* Gives up the partitions in order and leaves, so that the others need not wait for a timeout. */
void group_leave(struct group *group);
bool group_has_left(const struct group *group);

/* After it has left. */
void group_free(struct group *group);

/* An index into the topics that the group was given. */
size_t group_partition_topic(const struct group_partition *partition);
int32_t group_partition_id(const struct group_partition *partition);

/* The next record, for the caller to destroy, or NULL. One with `err` set marks the end of the log for now,
 * and has only an offset. */
rd_kafka_message_t *group_take(struct group_partition *partition);

/* Goes on from `offset`, and not from after `last`. */
void group_skip(struct group_partition *partition, const rd_kafka_message_t *last, int64_t offset);

/* How many records have not been taken, as of about a second ago. */
int64_t group_backlog(const struct group_partition *partition);

/* Has the partition described and committed within `delay_ms`, and again until that succeeds. */
void group_commit(struct group_partition *partition, int64_t delay_ms);
