/* Intake moves each record of the requests topic to a partition of its model's work topic, exactly once.
 * It never waits for an engine and writes no streams, so one model's backlog holds up no other. */
#pragma once

#include "transport/kafka/group.h"
#include "transport/kafka/intake/arrival.h"

struct intake;

/* The catalog has been read, and outlives the intake. */
struct intake *intake_new(const struct kafka_link *link, const struct catalog *catalog,
                          const struct reply_policy *policy, struct error *error);

struct group *intake_group(const struct intake *intake);

/* After its group has left. */
void intake_free(struct intake *intake);
