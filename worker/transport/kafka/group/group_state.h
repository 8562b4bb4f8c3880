/* The inside of a group, shared by its parts: each partition's life cycle (group.c), which partitions to own
 * (group_ownership.c), fetching (group_fetch.c) and committing (group_commit.c). */
#pragma once

#include <sys/queue.h>

#include "base/background.h"
#include "base/map.h"
#include "kafka/log_reader.h"
#include "kafka/producer.h"
#include "kafka/stored_commit.h"
#include "transport/kafka/consumer/member.h"
#include "transport/kafka/group/group.h"

enum partition_phase {
    PARTITION_ACQUIRING, /* until the broker has taken the commit that names this owner */
    PARTITION_OWNED,
    PARTITION_DRAINING,
    PARTITION_FLUSHING,
    PARTITION_RELEASING, /* its last commit is being stored */
};

/* Where the assignor has put a partition, as of the last full view. */
enum assignment {
    ASSIGNED_HERE,
    ASSIGNED_ELSEWHERE,
    ASSIGNED_NOWHERE, /* its topic has been deleted */
};

/* Of one of a commit's two writes: the offset commit, or its copy. */
enum write_state {
    WRITE_DONE,
    WRITE_WAITING, /* for the other write */
    WRITE_DUE,
    WRITE_SENT,
};

struct group_partition {
    TAILQ_ENTRY(group_partition) in_group;
    struct group *group;
    size_t topic_index;
    const char *topic;
    int32_t id;
    enum partition_phase phase;
    enum assignment assignment;
    int64_t deadline_ms; /* of flushing, or of releasing */
    void *opaque;        /* the handler's; NULL while it is being acquired */

    struct stored_commit stored; /* the latest */
    bool dirty;                  /* the handler's state has changed since then */
    bool is_stored;              /* both writes of some commit of this epoch have succeeded */
    enum write_state commit;
    enum write_state copy;
    int64_t commit_sent_ms;
    bool was_released;
    bool commits_alone;      /* its last commit request named an unknown partition */
    int64_t missing_ms;      /* when that happened to it alone; or 0 */
    int64_t lost_until;      /* as group_partition_lost_until */
    int64_t inherited_epoch; /* whose copy is to be removed; negative for none */
    struct outbox *copies;

    struct fetch *fetch;
    struct log_mark log;
    int64_t position;           /* after the last message taken; negative when unknown */
    int64_t furthest;           /* the highest position so far */
    int64_t end;                /* the log end offset, as last seen */
    struct kafka_message *next; /* held back until the log is known not to be recreated */
    int64_t taken;              /* a count of messages */
    int64_t verified;           /* how many messages are known to be from the same log */
    int64_t fetch_epoch;        /* changes with each seek, to recognize stale answers */
    int64_t intact_ms;          /* when its log was last known not to be recreated; or 0 */
    bool is_replaced;
    bool is_unanswered; /* its last probe got no answer */
};

struct group {
    const struct kafka_link *link;
    struct group_settings settings; /* owns the name and the tag */
    struct member *member;
    struct fetcher *fetcher;
    struct log_reader *copy_reader;
    struct background *lookups;
    struct background *verifier; /* a thread of its own, since jobs wait for it */
    TAILQ_HEAD(, group_partition) partitions;
    struct map by_key; /* the same, by topic and id */

    bool is_member;    /* of the present generation */
    bool may_commit;   /* and has seen that its partitions are still its own */
    int64_t changes;   /* counts rebalances and drops; an older view is stale */
    int64_t joined_ms; /* monotonic, as the other times */
    char self[DIGEST_TEXT_SIZE];
    int assigned_count;
    bool awaits_partitions;
    bool has_other_tags;
    bool viewing;
    int64_t full_view_ms; /* when the next is due */
    int64_t warned_of_changes;
    struct watch *view_timer;
    struct watch *partition_timer;
    bool wants_to_leave;
    bool has_unsubscribed;
    bool is_leaving;
    int64_t leave_ms; /* when it was asked to */
    int64_t drain_ms;

    struct watch *commit_timer;
    struct watch *refresh_timer;
    bool committing;
    bool last_was_alone;
    bool commit_is_wanted; /* as soon as one is possible */
    size_t metadata_bytes; /* the assumed offset.metadata.max.bytes */
    int64_t commit_gap_ms; /* between two commits, if the broker throttles them */
    int64_t next_commit_ms;

    struct watch *records_timer; /* calls on_records */
    struct watch *verify_timer;
    struct watch *poll_timer;
    const struct group_partition *retried; /* only while its probe is being made */
    bool verifying;
    bool polling;
    struct watch *track_timer;
    bool tracking;
    int64_t last_record_ms;
    int64_t polls;
    int64_t fetch_epochs;
};

/* Where there is a void pointer, it is the group. */

/* group.c */
struct group_partition *group_find(const struct group *group, size_t topic_index, int32_t id);
/* Both take ownership of `last`. The second releases a partition whose commit still names this member. */
void group_acquire(struct group *group, const struct commit *commit, struct stored_commit *last,
                   int64_t epoch);
void group_disown(struct group *group, const struct commit *commit, struct stored_commit *last);
void group_open(struct group_partition *partition);
void group_hand_over(struct group_partition *partition, bool drain);
void group_drop(struct group_partition *partition);
void group_drop_all(struct group *group); /* and warns that they are lost */

/* group_ownership.c */
void group_read_view(void *argument);

/* group_commit.c */
void group_reserve_epoch(struct group_partition *partition);
void group_write_commits(void *argument);
void group_refresh_commits(void *argument);
void group_finish_commit(void *argument, const struct commit *commits, size_t count);
delivery_handler group_finish_copy;

/* group_fetch.c */
void group_abandon_log(struct group_partition *partition);
void group_verify(void *argument);
void group_track_log_ends(void *argument);
void group_poll_logs(void *argument);
