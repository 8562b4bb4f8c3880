/* Carries out a weight plan: from the checkpoint's files to the back ends. */
#pragma once

#include "model/weight_plan.h"

struct loaded_weights {
    size_t bytes;
    struct digest digest; /* of every tensor's type, shape and bytes, however the files hold them */
};

/* `expert_backend` takes the routed experts, and may be `backend`. */
bool loader_run(struct loaded_weights *loaded, const struct weight_plan *plan,
                const struct model_config *config, struct backend *backend, struct backend *expert_backend,
                struct error *error);
