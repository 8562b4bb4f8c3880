/* Sticky partition ownership on top of a Kafka consumer group, with a state stored in each offset commit.
 *
 * An owner writes nothing until a commit has announced it. The broker rejects the commits of an expelled
 * member, so a zombie can do nothing that the next owner does not know of.
 *
 * The group's assignor only proposes where a partition should go. The partition stays with its owner, through
 * any rebalance, until that owner releases it or leaves the group (group_ownership.c). */
#pragma once

#include <jansson.h>

#include "kafka/fetcher.h"
#include "kafka/link.h"

struct group;
struct group_partition;

/* `opaque` is what on_acquired returned for the partition. */
struct group_handler {
    /* Consuming starts at `offset`. `state` is what the previous owner committed. If there was none it is
     * NULL, and `offset` is negative unless an operator has set one. */
    void *(*on_acquired)(void *context, struct group_partition *partition, int64_t offset,
                         const json_t *state);
    /* Some partition may have records to take. Also follows each on_committed. */
    void (*on_records)(void *context);
    /* Retention has deleted the records from `first` up to `end` before they were consumed. */
    void (*on_removed)(void *opaque, int64_t first, int64_t end);
    /* The topic was recreated, and at least `unread` records were lost. Offsets start again at 0. */
    void (*on_replaced)(void *opaque, int64_t unread);

    /* Returns the state to commit now, and sets the lowest unfinished offset. */
    json_t *(*describe)(void *opaque, int64_t *offset);
    /* The state that `describe` last returned is committed. Not called once the partition is leaving. */
    void (*on_committed)(void *opaque);

    /* Whether the partition could move now without interrupting anything. NULL means always. */
    bool (*is_idle)(const void *opaque);
    /* The next owner has another tag, so it cannot continue what is in progress. Starts nothing new, and
     * returns whether all that has finished. Called repeatedly until it has. May be NULL. */
    bool (*drain)(void *opaque);

    /* A hand-over has three steps: stop, wait briefly for acknowledgements, and free the state after a last
     * commit. A lost partition skips to on_released. */
    void (*on_leaving)(void *opaque);
    bool (*is_flushed)(const void *opaque);
    void (*on_released)(void *opaque);
};

struct group_settings {
    const char *name;
    char *const *topics; /* [topic_count] they outlive the group, as the handler does */
    size_t topic_count;
    const char *tag;               /* equal among members that can continue each other's work; "" for any */
    const char *const *properties; /* KEY, VALUE, ..., NULL: how much each partition's queue holds */
    const struct group_handler *handler;
    void *context;
};

/* Joins the group. */
struct group *group_new(const struct kafka_link *link, const struct group_settings *settings,
                        struct error *error);

/* Whether it owns its assigned partitions, apart from those that a busy member has not released in time.
 * False at first, and during a rebalance. */
bool group_has_joined(const struct group *group);

/* How many partitions of the first topic the assignor gives it. */
int group_assigned_count(const struct group *group);

/* Releases the partitions and leaves, so that the others need not wait for a timeout. If a member has another
 * tag, they are first drained, for at most `drain_ms`. */
void group_leave(struct group *group, int64_t drain_ms);
bool group_is_draining(const struct group *group);
bool group_has_left(const struct group *group);

/* After it has left. */
void group_free(struct group *group);

/* An index into the topics that the group was given. */
size_t group_partition_topic(const struct group_partition *partition);
int32_t group_partition_id(const struct group_partition *partition);

/* Above that of every earlier owner. */
int64_t group_partition_epoch(const struct group_partition *partition);

/* Whether the previous owner handed it over, rather than crashed. */
bool group_partition_was_released(const struct group_partition *partition);

/* Usually 0. Otherwise the previous owner's state is lost, and it may have acted on any record before this
 * offset. */
int64_t group_partition_lost_until(const struct group_partition *partition);

/* The next message, for fetched_message_free, or NULL. */
struct kafka_message *group_take(struct group_partition *partition);

/* The offset that group_take goes on from; negative when it is not known yet. */
int64_t group_position(const struct group_partition *partition);
void group_seek(struct group_partition *partition, int64_t offset);

/* The consumer lag: records never taken, as of about a second ago. */
int64_t group_backlog(const struct group_partition *partition);

/* Requests a commit within `delay_ms`. It is retried until it succeeds. */
void group_commit(struct group_partition *partition, int64_t delay_ms);
