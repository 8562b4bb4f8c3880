/* Weights for the self-test: the same on every back end, and quick to make at any size. */
#pragma once

#include "model/weights.h"

struct random_placement {
    struct backend *backend;
    struct backend *expert_backend;
    int adapter; /* unless 0, every matrix that can have an adapter gets terms under this number */
};

/* Initializes and fills `weights`, which the caller frees, on failure too. Matrices have the type that the
 * config's scheme gives. The head is tied. */
bool random_weights_load(struct weights *weights, const struct random_placement *placement,
                         const struct model_config *config, uint32_t seed, struct error *error);
