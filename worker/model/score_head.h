/* The head of a model that scores texts: a classifier's, a reward adapter's, or a value head. */
#pragma once

#include "model/weight_plan.h"

/* Decides whether the model scores. If so, sets `plan->scores` and the head's size, and adds the head to a
 * plan whose shards and adapters are open. Fails if the model cannot do `task`. */
bool score_head_plan(struct weight_plan *plan, struct weights *weights,
                     const struct checkpoint_source *source, const struct model_config *config,
                     enum model_task task, struct error *error);
