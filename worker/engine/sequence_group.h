/* The choices of one job, and which of them are in the scheduler.
 *
 * A job's share is half the spans. It has more choices than that in the scheduler only on slots and blocks
 * that no other job of its priority waits for. fair_share.h may leave it less. */
#pragma once

#include "engine/choice.h"
#include "scheduler/scheduler.h"

struct sequence_group;

/* `owner` becomes that of each sequence. No choice is in the scheduler yet. NULL if the job's progress cannot
 * be replayed. All that it is given outlives it. */
struct sequence_group *sequence_group_new(const struct choice_rules *rules, struct scheduler *scheduler,
                                          int spans, void *owner, struct error *error);
/* Takes NULL. */
void sequence_group_free(struct sequence_group *group);

/* Before a plan: moves choices into the scheduler or out of it. Returns how many more are now in. */
int sequence_group_balance(struct sequence_group *group);

/* Whether sequence_group_balance may ever again have something to do. */
bool sequence_group_needs_balancing(const struct sequence_group *group);

/* How many unfinished choices are not in the scheduler. */
int sequence_group_outside_count(const struct sequence_group *group);

/* The sequence of a choice that is in this state, has more to sample, and was not promoted; or NULL. */
struct sequence *sequence_group_sequence(const struct sequence_group *group, int index,
                                         enum sequence_state state);

/* How many of those there are. */
int sequence_group_count(const struct sequence_group *group, enum sequence_state state);

/* For a choice in the scheduler that has finished. */
void sequence_group_end_choice(struct sequence_group *group, int index);
