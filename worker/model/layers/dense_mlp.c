/* The dense MLP: an up projection, gated (SwiGLU, GeGLU) or not, and a down projection. */
#include "model/layers/layers.h"

enum {
    DEFAULT_WIDENING = 4 /* of the hidden size, in a model that gives no intermediate size */
};

enum weight_slot {
    UP,
    DOWN
};
enum activation_slot {
    ACTIVATED
};

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    layer->mlp.size = DEFAULT_WIDENING * config->hidden_size;
    return setting_read_multiple(&layer->mlp.size, settings, "intermediate_size", MAX_WIDTH, WIDTH_MULTIPLE,
                                 error);
}

void dense_mlp_map(struct weight_walk *walk, struct layer_weights *weights, const char *const up[2],
                   const char *down, int size) {
    const struct model_config *config = walk->config;
    bool gated = family_is_gated(config->family);
    bool has_bias = !gated && config->attention_bias;
    if (gated) {
        weight_map_gated(walk, (struct weight_mapping){&weights->mlp[UP].weight, .role = ROLE_LINEAR}, up,
                         size);
    } else {
        weight_map_linear(walk, &weights->mlp[UP], MODULES({up[0], size}), config->hidden_size, has_bias);
    }
    weight_map_linear(walk, &weights->mlp[DOWN], MODULES({down, config->hidden_size}), size, has_bias);
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct family_names *names = walk->config->family->names;
    dense_mlp_map(walk, weights, names->up, names->down, layer->mlp.size);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    layer->mlp[ACTIVATED] =
        forward_activation(setup, "activated", layer->mlp_extent, layer->config->mlp.size, PRECISION_OPERAND);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    const struct layer_weights *weights = layer->weights;
    forward_linear(forward, step, layer->mlp[ACTIVATED], rows->normed, &weights->mlp[UP],
                   forward->config->family->activation);
    forward_add_branch(forward, step, rows, layer->mlp[ACTIVATED], &weights->mlp[DOWN],
                       &weights->after_mlp_norm);
}

const struct sublayer DENSE_MLP = {read_config, map_weights, make_activations, run};
