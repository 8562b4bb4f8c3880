/* The digests that say which model this is, and how it is computed. */
#pragma once

#include "model/weight_plan.h"

/* Sets the item's `digests`. */
void fingerprint_item(struct planned_weight *item);

/* Of all the plan's items. Only those that stay mapped may lack their digests, which it makes on every core:
 * that is the first reading of their `mapped_bytes`, and most of the time that loading takes. */
struct weight_digests fingerprint_weights(struct weight_plan *plan, size_t mapped_bytes);

/* Sets `fingerprint`, `checkpoint` and `arithmetic`, which are all that `info` lacks. `published` is the
 * config before it was fitted to the settings. `experts` is NULL unless it runs them for `backend`. */
void fingerprint_model(struct model_info *info, const struct model_config *published,
                       const struct weight_digests *weights, const struct backend *backend,
                       const struct backend *experts);
