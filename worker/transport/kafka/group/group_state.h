/* The inside of a group, shared by its parts: which partitions it has (group_ownership.c, group_partition.c),
 * their records (group_fetch.c) and their commits (group_commit.c). */
#pragma once

#include <sys/queue.h>

#include "base/background.h"
#include "base/map.h"
#include "kafka/log_reader.h"
#include "kafka/producer.h"
#include "kafka/stored_commit.h"
#include "transport/kafka/consumer/member.h"
#include "transport/kafka/group/group.h"

enum phase {
    PARTITION_ACQUIRING, /* until the broker has taken the commit that names this owner */
    PARTITION_OWNED,
    PARTITION_DRAINING,
    PARTITION_FLUSHING,
    PARTITION_RELEASING, /* its last commit is being stored */
};

/* By the assignor, as of the last full view. */
enum assignment {
    ASSIGNED_HERE,
    ASSIGNED_ELSEWHERE,
    ASSIGNED_NOWHERE, /* its topic has been deleted */
};

/* Of a commit's way into one of its two places. */
enum write_state {
    WRITE_DONE,
    WRITE_WAITING, /* for the other place */
    WRITE_DUE,
    WRITE_SENT,
};

struct group_partition {
    TAILQ_ENTRY(group_partition) in_group;
    struct group *group;
    size_t topic_index;
    const char *topic;
    int32_t id;
    enum phase phase;
    enum assignment assignment;
    int64_t deadline_ms; /* of settling, or of releasing */
    void *owner;         /* NULL while it is being acquired */

    struct stored_commit stored; /* the latest */
    bool dirty;                  /* the owner has changed since then */
    bool is_stored;              /* one commit of this epoch is, in both places */
    enum write_state commit;
    enum write_state copy;
    int64_t commit_sent_ms;
    bool was_released;
    bool commits_alone;      /* the broker does not know it, or some partition that shared its commit */
    int64_t missing_ms;      /* when it was refused alone for that; 0 if it was not */
    int64_t lost_until;      /* as group_partition_lost_until */
    int64_t inherited_epoch; /* whose copy is to be removed; negative for none */
    struct outbox *copies;

    struct fetch *fetch;
    struct log_mark log;
    int64_t position;           /* after the last message taken; negative when unknown */
    int64_t furthest;           /* of its positions */
    int64_t end;                /* of the log, when last asked */
    struct kafka_message *next; /* fetched, and not yet known to be of the same log */
    int64_t taken;              /* messages */
    int64_t verified;           /* of the messages, this many are known to be */
    int64_t fetch_epoch;        /* names this stretch of reading, which a seek ends */
    int64_t intact_ms;          /* when its log was last known not to have been replaced; or 0 */
    bool is_replaced;
    bool is_unanswered; /* the last question about its log was */
};

struct group {
    const struct kafka_link *link;
    struct group_settings settings; /* owns the name and the tag */
    struct member *member;
    struct fetcher *fetcher;
    struct log_reader *copy_reader;
    struct background *lookups;
    struct background *verifier; /* apart from those, since jobs wait for it */
    TAILQ_HEAD(, group_partition) partitions;
    struct map by_key; /* the same, by topic and id */

    bool is_member;    /* of the present generation */
    bool may_commit;   /* and has seen that its partitions are still its own */
    int64_t changes;   /* of generation or ownership: a view from before one is of no use */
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
    size_t metadata_bytes; /* that the broker is taken to allow */
    int64_t commit_gap_ms; /* that it demands between two commits */
    int64_t next_commit_ms;

    struct watch *records_timer; /* calls on_records */
    struct watch *verify_timer;
    struct watch *poll_timer;
    const struct group_partition *retried; /* only while its probe is being made */
    bool verifying;
    bool polling;
    struct watch *watch_timer;
    bool tracking;
    int64_t last_record_ms;
    int64_t polls;
    int64_t fetch_epochs;
};

/* Where there is a void pointer, it is the group. */

/* group_partition.c */
struct group_partition *group_find(const struct group *group, size_t topic_index, int32_t id);
/* Both take `last` over. The second only commits it again without its owner, which is this member. */
void group_acquire(struct group *group, const struct commit *commit, struct stored_commit *last,
                   int64_t epoch);
void group_disown(struct group *group, const struct commit *commit, struct stored_commit *last);
void group_open(struct group_partition *partition);
void group_hand_over(struct group_partition *partition, bool drain);
void group_drop(struct group_partition *partition);
void group_drop_partitions(struct group *group, bool stored_too);
void group_drop_all(struct group *group); /* and warns that they are lost */
void group_advance_partitions(void *argument);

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
