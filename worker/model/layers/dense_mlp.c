/* The dense MLP: an up projection, gated (SwiGLU, GeGLU) or not, and a down projection. */
#include "model/layers/mlp.h"

enum {
    DEFAULT_WIDENING = 4 /* of the hidden size, in a model that gives no intermediate size */
};

/* A family that has a clamp needs all of its numbers. */
static bool read_clamp(struct gate_clamp *clamp, const json_t *settings, struct error *error) {
    if (!json_object_get(settings, "swiglu_limit")) {
        return true;
    }
    double limit = 0;
    double alpha = json_object_get(settings, "swiglu_alpha") ? 0 : 1;
    bool valid = setting_read_number(&limit, settings, "swiglu_limit", error) &&
                 setting_read_number(&alpha, settings, "swiglu_alpha", error);
    *clamp = (struct gate_clamp){(float)limit, (float)alpha};
    return valid && setting_read_factor(&clamp->up_offset, settings, "swiglu_up_offset", error);
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    if (layer->mlp.kind == MLP_DENSE && !config->family->names->up[0]) {
        return error_set(error, ERROR_SETUP, "every layer of %s must have experts",
                         config->family->model_type);
    }
    /* A model of no experts still has its shared one. */
    const json_t *experts = setting_get(settings, "num_experts");
    bool is_shared = experts && json_integer_value(experts) == 0 &&
                     setting_get(settings, "shared_expert_intermediate_size");
    layer->mlp.size = DEFAULT_WIDENING * config->hidden_size;
    bool doubles = false;
    bool valid = setting_read_flag(&doubles, settings, "use_double_wide_mlp", error) &&
                 setting_read_multiple(&layer->mlp.size, settings,
                                       is_shared ? "shared_expert_intermediate_size" : "intermediate_size",
                                       MAX_WIDTH, WIDTH_MULTIPLE, error) &&
                 read_clamp(&config->gate_clamp, settings, error);
    layer->mlp.size *= doubles && layer->mixer.gqa.kv == KV_STORED ? 2 : 1;
    return valid;
}

/* Only the experts' matmuls have a clamp in their epilogue. */
static bool clamps(const struct model_config *config) {
    return config->gate_clamp.limit > 0;
}

void dense_mlp_map(struct weight_walk *walk, struct layer_weights *weights, const char *const up[2],
                   const char *down, int size) {
    const struct model_config *config = walk->config;
    bool gated = family_is_gated(config->family);
    bool has_bias = !gated && config->attention_bias;
    if (clamps(config)) {
        weight_map_linear(walk, &weights->mlp[DENSE_UP], MODULES({up[0], size}, {up[1], size}),
                          config->hidden_size, false);
    } else if (gated) {
        weight_map_gated(walk, (struct weight_mapping){&weights->mlp[DENSE_UP].weight, .role = ROLE_LINEAR},
                         up, size);
    } else {
        weight_map_linear(walk, &weights->mlp[DENSE_UP], MODULES({up[0], size}), config->hidden_size,
                          has_bias);
    }
    weight_map_linear(walk, &weights->mlp[DENSE_DOWN], MODULES({down, config->hidden_size}), size, has_bias);
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct family_names *names = walk->config->family->names;
    dense_mlp_map(walk, weights, names->up, names->down, layer->mlp.size);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    int size = layer->config->mlp.size;
    layer->mlp[DENSE_ACTIVATED] =
        forward_activation(setup, "activated", layer->mlp_extent, size, PRECISION_OPERAND);
    layer->mlp[DENSE_UNCLAMPED] = forward_activation(
        setup, "unclamped", layer->mlp_extent, clamps(setup->forward->config) ? 2 * size : 0, PRECISION_F32);
}

const struct activation *dense_mlp_activate(const struct forward *forward, struct forward_layer *layer,
                                            struct step *step) {
    const struct model_config *config = forward->config;
    const struct activation *in = forward->rows[layer->mlp_extent].normed;
    const struct module_weights *up = &layer->weights->mlp[DENSE_UP];
    struct activation *activated = layer->mlp[DENSE_ACTIVATED];
    struct activation *both = layer->mlp[DENSE_UNCLAMPED];
    if (both) {
        forward_linear(forward, step, both, in, up, EPILOGUE_STORE);
        forward->ops->elementwise(
            step, activated,
            &(struct elementwise){
                {both}, {both, layer->config->mlp.size}, FUNCTION_SILU, .limit = config->gate_clamp.limit});
    } else {
        forward_linear(forward, step, activated, in, up, config->family->activation);
    }
    return activated;
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct layer_weights *weights = layer->weights;
    forward_add_branch(forward, step, &forward->rows[layer->mlp_extent],
                       dense_mlp_activate(forward, layer, step), &weights->mlp[DENSE_DOWN],
                       &weights->after_mlp_norm);
}

const struct sublayer DENSE_MLP = {
    .read_config = read_config, .map_weights = map_weights, .make_activations = make_activations, .run = run};
