/* Carries out a weight plan: from the checkpoint's files to the back ends. */
#pragma once

#include "model/weight_plan.h"

struct loaded_weights {
    size_t bytes;
    struct weight_digests digests;
};

struct placement {
    struct backend *backend;
    struct backend *expert_backend; /* takes the routed experts, and may be `backend` */
    bool keeps_mapped;              /* `backend` may read matrices straight from the mapped files */
};

/* Sets `is_mapped` in the items that stay in the files. */
bool loader_run(struct loaded_weights *loaded, struct weight_plan *plan, const struct model_config *config,
                const struct placement *placement, struct error *error);

/* Lets the pages that hold an item's tensors leave the process. */
void loader_release(const struct planned_weight *item);
