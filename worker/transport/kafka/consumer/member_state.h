/* The inside of a member, shared by its part on the loop (member.c) and its lookups (member_lookups.c). */
#pragma once

#include "kafka/wakeup.h"
#include "transport/kafka/consumer/member.h"

/* A member's client id ends with this and its tag. */
#define MEMBER_TAG_MARK ".tag-"

struct member {
    const struct kafka_link *link;
    struct member_settings settings;
    rd_kafka_t *client;
    rd_kafka_t *admin_client;      /* or NULL. It belongs to the thread that reads views */
    rd_kafka_queue_t *description; /* that thread's open request, or NULL */
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    size_t session_index; /* into the timeouts that it tries */
    bool session_is_refused;
    bool has_ever_joined;

    struct commit *commits; /* [commit_count] in flight, or NULL */
    size_t commit_count;
    bool owes_revoke; /* librdkafka waits for us to confirm a revoke */
    bool wants_to_leave;
    bool closing;
};
