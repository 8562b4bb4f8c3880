/* The digests that say which model this is, and how it is computed. */
#pragma once

#include "model/weight_plan.h"

/* Sets `fingerprint`, `checkpoint` and `arithmetic`, which are all that `info` lacks. `published` is the
 * config before it was fitted to the settings. `experts` is NULL unless it runs them for `backend`. */
void fingerprint_model(struct model_info *info, const struct model_config *published,
                       const struct weight_digests *weights, const struct backend *backend,
                       const struct backend *experts);
