/* What operators, and the brokers' own housekeeping, do to topics and offsets. */
#pragma once

#include "tests/simulator/world/coordinator.h"
#include "tests/simulator/world/report.h"

/* Each is told which fault it is to be. */

/* Of a group that has no members. */
void admin_reset_offsets(enum sim_event fault, const struct coordinator *coordinator);

void admin_recreate_topic(enum sim_event fault);
void admin_delete_replies(enum sim_event fault);
void admin_add_partitions(enum sim_event fault);
void admin_apply_retention(enum sim_event fault);
void admin_compact(enum sim_event fault);

/* Whether a deleted topic has yet to be recreated. */
bool admin_is_busy(void);
