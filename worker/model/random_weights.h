/* Weights for the self-test: the same on every back end, and quick to make at any size. */
#pragma once

#include "model/weights.h"

/* Initializes and fills `weights`, which the caller frees, on failure too. Matrices have the type that the
 * config's scheme gives. The head is tied, and every row goes to the same experts. */
bool random_weights_load(struct weights *weights, struct backend *backend, const struct model_config *config,
                         struct error *error);
