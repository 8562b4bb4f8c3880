/* The model of a classic consumer group's coordinator, and of its eager round-robin assignor. */
#pragma once

#include "tests/simulator/world/cluster.h"

enum {
    MAX_MEMBERSHIPS = 32,
    MEMBER_ID_SIZE = 48
};

enum group_kind {
    GROUP_INTAKE,
    GROUP_WORK,
    GROUP_COUNT
};

/* A member, as the coordinator knows it. */
struct membership {
    char id[MEMBER_ID_SIZE];
    char *tag;
    struct process *process;
    struct timer *on_event; /* set when a generation is ready; NULL once its member has given it up */
    int64_t heard_us;
    bool is_waiting; /* for the next generation */
    bool has_unsubscribed;
    bool gets_partitions; /* in this generation */
    bool is_gone;
};

enum coordinator_state {
    COORDINATOR_STABLE,
    COORDINATOR_PREPARING,
    COORDINATOR_SYNCING,
};

struct coordinator {
    enum group_kind kind;
    int broker;
    enum coordinator_state state;
    int64_t generation;
    struct membership
        *memberships[MAX_MEMBERSHIPS]; /* in the order of their ids, as the assignor takes them */
    size_t membership_count;
    struct topic *topics; /* [topic_count] */
    size_t topic_count;
    int assigned[PRIORITY_COUNT]; /* how many partitions each topic had for this generation */
    void (*on_stable)(void);
    struct timer check_timer;
    struct timer sync_timer;
};

/* `on_stable` follows each rebalance. */
void coordinators_reset(void (*on_stable)(void));
struct coordinator *coordinator_of(enum group_kind kind);

/* A member with a new id, which has yet to join. */
struct membership *coordinator_add(struct coordinator *coordinator, struct process *process, const char *tag);

void coordinator_join(struct coordinator *coordinator, struct membership *membership);
void coordinator_remove(struct coordinator *coordinator, struct membership *membership);

/* Like Kafka, it does not ask whose partition it is. Returns the refusal, or 0. */
rd_kafka_resp_err_t coordinator_commit(struct coordinator *coordinator, const struct membership *membership,
                                       int64_t generation, struct log *log, int64_t offset,
                                       const char *metadata);
