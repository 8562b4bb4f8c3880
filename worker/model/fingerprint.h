/* One digest of all that decides a model's arithmetic. */
#pragma once

#include "model/weight_plan.h"

/* Sets the item's `digest`. */
void fingerprint_item(struct planned_weight *item);

/* Of all the plan's items. Only those that are lent may lack their digests, which it makes on every core:
 * that is the first reading of their `lent_bytes`, and most of the time that loading takes. */
struct digest fingerprint_weights(struct weight_plan *plan, size_t lent_bytes);

/* `facts` lacks only its fingerprint. `weights` is the digest of the tensors, as they were converted. */
struct digest fingerprint_model(const struct model_facts *facts, const struct digest *weights,
                                enum dtype operand, bool experts_on_cpu);
