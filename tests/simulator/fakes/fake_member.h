/* The inside of the fake member, shared by its place in the group, its commits and its lookups. */
#pragma once

#include "tests/simulator/world/coordinator.h"
#include "transport/kafka/consumer/member.h"

enum member_state {
    MEMBER_OUTSIDE,
    MEMBER_JOINING,
    MEMBER_JOINED,
    MEMBER_LEFT,
};

/* It outlives its member. */
struct commit_request {
    struct member *member; /* NULL once that is freed */
    struct coordinator *coordinator;
    struct process *process;
    const struct membership *membership;
    int64_t generation;
    struct commit *commits;
    size_t count;
};

struct member {
    struct member_settings settings;
    struct process *process;
    struct coordinator *coordinator;
    struct membership *membership;
    enum member_state state;
    bool unsubscribing;
    bool leaving;
    int64_t generation;
    int64_t answered_us; /* its last heartbeat */
    struct timer timer;
    struct commit_request *request;
};
