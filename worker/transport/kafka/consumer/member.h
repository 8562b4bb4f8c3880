/* Membership of a classic consumer group with an eager assignor: rebalances, offset commits and group
 * lookups. It fetches no records.
 *
 * Intake and work reach Kafka only through this folder and kafka/producer.h, so that the simulator can fake
 * it. */
#pragma once

#include <stdlib.h>

#include "kafka/link.h"

struct commit {
    size_t topic; /* an index into the member's topics */
    int32_t partition;
    int64_t offset; /* negative when the group has none */
    char *metadata; /* never NULL */
    rd_kafka_resp_err_t refusal;
};

/* Called from the loop. */
struct member_handler {
    /* A generation has begun, and the broker takes this member's commits, for any partition. */
    void (*on_joined)(void *context);
    /* Commit nothing until the next on_joined. With `lost`, the others may have gone on without us.
     * The member joins again only after the commit in flight has been answered. */
    void (*on_revoked)(void *context, bool lost);
    /* The same list, with each `refusal` set. After a timeout, the commit may yet have been stored. */
    void (*on_committed)(void *context, const struct commit *commits, size_t count);
};

/* What it points to outlives the member. */
struct member_settings {
    const char *group;
    char *const *topics; /* [topic_count] */
    size_t topic_count;
    const char *tag; /* letters and digits that the other members see */
    const struct member_handler *handler;
    void *context;
};

struct member;

struct member *member_new(const struct kafka_link *link, const struct member_settings *settings,
                          struct error *error);

/* Copies the list. One at a time. */
void member_commit(struct member *member, const struct commit *commits, size_t count);

/* Stays a member, but has the assignor give it none of the partitions. */
void member_unsubscribe(struct member *member);

/* Leaves, so that the others need not wait for a timeout. */
void member_leave(struct member *member);
bool member_has_left(const struct member *member);

/* Once no other thread uses it. */
void member_free(struct member *member);

/* The calls below block, and belong to background threads. */

struct peer {
    char *id; /* never used again once its member has been expelled */
    char *tag;
};

struct assigned_partition {
    struct commit commit;
    size_t peer; /* to whom the assignor gave it */
};

/* Owns all that it points to. */
struct group_view {
    bool is_partial; /* set by the caller: only the partitions that are assigned to this member are wanted */
    struct peer *peers;
    size_t peer_count;
    size_t self;
    struct assigned_partition *partitions; /* those that are assigned */
    size_t partition_count;
};

/* Asks for the members, and then for the commits. Fails unless the group is stable and has this member. */
bool member_read_view(struct member *member, struct group_view *view);

/* Also after a failure. Leaves it zeroed. */
static inline void group_view_free(struct group_view *view) {
    for (size_t i = 0; i < view->peer_count; i++) {
        free(view->peers[i].id);
        free(view->peers[i].tag);
    }
    for (size_t i = 0; i < view->partition_count; i++) {
        free(view->partitions[i].commit.metadata);
    }
    free(view->peers);
    free(view->partitions);
    *view = (struct group_view){0};
}

struct offset_query {
    size_t topic;
    int32_t partition;
    int64_t when;   /* a Unix time in ms, or RD_KAFKA_OFFSET_END */
    int64_t offset; /* of the first record as late as that, or RD_KAFKA_OFFSET_END if none is; or the end */
    bool answered;
};

/* One request to each leader. A partition is asked about at most once. */
void member_find_offsets(struct member *member, struct offset_query *queries, size_t count);
