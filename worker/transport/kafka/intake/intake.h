/* Intake forwards each record of the requests topic to a partition of its model's work topic, exactly once.
 * It never waits for an engine and writes no streams, so one model's backlog holds up no other. */
#pragma once

#include "fleet/routing/routing.h"
#include "transport/kafka/group/group.h"
#include "transport/kafka/intake/arrival.h"

struct intake_status {
    int64_t backlog; /* requests that are not read yet, whatever their model */
    int64_t lost;    /* that were removed before they were read */
    bool leads;      /* it owns partition 0, which makes it the namespace's leader */
};

struct intake;

/* The registry must have been read. Its client and the routing outlive the intake. */
struct intake *intake_new(const struct kafka_link *link, const struct registry_client *registry_client,
                          struct routing *routing, const struct reply_policy *policy, struct error *error);

struct group *intake_group(const struct intake *intake);

struct intake_status intake_status(const struct intake *intake);

/* After its group has left. */
void intake_free(struct intake *intake);
