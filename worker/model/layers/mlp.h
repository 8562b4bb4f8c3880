/* What the dense MLP and MoE share. An MoE's shared experts are a dense MLP under other names. */
#pragma once

#include "model/layers/layers.h"

/* MoE's own slots follow these. */
enum dense_mlp_weight {
    DENSE_UP,
    DENSE_DOWN,
    DENSE_MLP_WEIGHTS
};
enum dense_mlp_activation {
    DENSE_ACTIVATED,
    DENSE_UNCLAMPED,
    DENSE_MLP_ACTIVATIONS
};

void dense_mlp_map(struct weight_walk *walk, struct layer_weights *weights, const char *const up[2],
                   const char *down, int size);

/* Runs all but the down projection, and returns its input. */
const struct activation *dense_mlp_activate(const struct forward *forward, struct forward_layer *layer,
                                            struct step *step);

/* MOE_MLP's read_config. */
bool moe_read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                     struct error *error);
