/* LFM2's gated short convolution: C * convolution(B * x), where B, C and x are one projection's thirds. */
#include "model/layers/recurrent.h"

enum weight_slot {
    IN_PROJECTION = RECURRENT_WEIGHTS
};

enum activation_slot {
    PROJECTED = RECURRENT_ACTIVATIONS
};

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    bool has_bias = false;
    bool valid = setting_read_flag(&has_bias, settings, "conv_bias", error);
    mixer->recurrent.has_convolution_bias = mixer->recurrent.has_projection_bias = has_bias;
    return valid &&
           setting_read_multiple(&mixer->output_size, settings, "hidden_size", MAX_WIDTH, RECURRENT_MULTIPLE,
                                 error) &&
           recurrent_read_convolution(layer, config->hidden_size, settings, "conv_L_cache", error);
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    int hidden = walk->config->hidden_size;
    size_t outer = recurrent_map(walk, weights, layer, "conv", "conv");
    weight_map_linear(walk, &weights->mixer[IN_PROJECTION], MODULES({"in_proj", 3 * hidden}), hidden,
                      layer->mixer.recurrent.has_projection_bias);
    recurrent_map_output(walk, weights, layer, outer);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    recurrent_make_activations(setup, layer);
    layer->mixer[PROJECTED] =
        forward_activation(setup, "bcx", EXTENT_ROWS, 3 * setup->forward->config->hidden_size, PRECISION_F32);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    int hidden = forward->config->hidden_size;
    struct activation *projected = layer->mixer[PROJECTED];
    forward_linear(forward, step, projected, forward->rows[EXTENT_ROWS].normed,
                   &layer->weights->mixer[IN_PROJECTION], EPILOGUE_STORE);
    forward->ops->elementwise(
        step, projected,
        &(struct elementwise){.a = {projected}, .b = {projected, 2 * hidden}, .width = hidden});
    recurrent_convolve(forward, layer, step, projected, 0);
    forward->ops->elementwise(
        step, layer->mixed,
        &(struct elementwise){.a = {projected, hidden}, .b = {layer->mixer[RECURRENT_CONVOLVED]}});
}

const struct sublayer SHORT_CONVOLUTION_MIXER = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .maps_output = true,
};
