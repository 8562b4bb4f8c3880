/* Mamba-2: one projection to z, x, B, C and the steps; a convolution of x, B and C; the scan; the gate z; and
 * RMSNorm on each group. */
#include "model/layers/recurrent.h"

enum weight_slot {
    IN_PROJECTION = RECURRENT_WEIGHTS,
    SKIP,
    GROUP_NORM,
};

enum activation_slot {
    PROJECTED = RECURRENT_ACTIVATIONS
};

static const struct scan_keys KEYS = {
    .taps = "mamba_d_conv",
    .heads = "mamba_n_heads",
    .key_heads = "mamba_n_groups",
    .key_size = "mamba_d_state",
    .value_size = "mamba_d_head",
};

/* transformers clamps the steps in prefill and not in decode, so only a limit that does nothing is certain.
 */
static bool check_step_limit(const json_t *settings, struct error *error) {
    const json_t *limit = setting_get(settings, "time_step_limit");
    const json_t *lowest = json_array_get(limit, 0);
    const json_t *highest = json_array_get(limit, 1);
    bool is_open =
        json_is_number(lowest) && json_number_value(lowest) == 0 &&
        setting_is_text(json_is_object(highest) ? setting_get(highest, "__float__") : highest, "Infinity");
    return !limit || is_open ||
           setting_refuse("time_step_limit", limit, "use a model where it is from 0 to Infinity", error);
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    (void)config;
    bool convolution_bias = false;
    bool projection_bias = false;
    bool valid = setting_read_flag(&convolution_bias, settings, "mamba_conv_bias", error) &&
                 setting_read_flag(&projection_bias, settings, "use_bias", error);
    layer->mixer.recurrent.has_convolution_bias = convolution_bias;
    layer->mixer.recurrent.has_projection_bias = projection_bias;
    return valid && check_step_limit(settings, error) && recurrent_read_scan(layer, settings, &KEYS, error);
}

static int first_step(const struct mixer_config *mixer) {
    return mixer->output_size + mixer->recurrent.convolution.channels;
}

static int projected_width(const struct mixer_config *mixer) {
    return first_step(mixer) + mixer->recurrent.scan.heads;
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct mixer_config *mixer = &layer->mixer;
    struct module_weights *own = weights->mixer;
    size_t outer = recurrent_map(walk, weights, layer, walk->config->family->names->mamba, "conv1d");
    weight_map_linear(walk, &own[IN_PROJECTION], MODULES({"in_proj", projected_width(mixer)}),
                      walk->config->hidden_size, mixer->recurrent.has_projection_bias);
    weight_map_vector(walk, &own[SKIP].weight, ROLE_PLAIN_SCALE, MODULES({"D", mixer->recurrent.scan.heads}),
                      "");
    weight_map_norm(walk, &own[GROUP_NORM], "norm", mixer->output_size);
    recurrent_map_output(walk, weights, layer, outer);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    recurrent_make_activations(setup, layer);
    layer->mixer[PROJECTED] = forward_activation(setup, "mamba projected", EXTENT_ROWS,
                                                 projected_width(&layer->config->mixer), PRECISION_F32);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct scan_shape *shape = &mixer->recurrent.scan;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *projected = layer->mixer[PROJECTED];
    struct activation *scanned = layer->mixer[RECURRENT_SCANNED];
    forward_linear(forward, step, projected, forward->rows[EXTENT_ROWS].normed, &weights[IN_PROJECTION],
                   EPILOGUE_STORE);
    recurrent_convolve(forward, layer, step, projected, mixer->output_size);
    recurrent_scan(forward, layer, step,
                   (struct scan){.rule = SCAN_MAMBA,
                                 .first_key = mixer->output_size,
                                 .first_query = mixer->output_size + scan_key_width(shape),
                                 .steps = {projected, first_step(mixer)},
                                 .skip = weights[SKIP].weight});
    forward->ops->elementwise(
        step, scanned, &(struct elementwise){.a = {projected}, .function = FUNCTION_SILU, .b = {scanned}});
    forward->ops->norm(step, layer->mixed, scanned,
                       &(struct norm){.scale = weights[GROUP_NORM].weight,
                                      .epsilon = forward->config->norm_epsilon,
                                      .group = mixer->output_size / shape->key_heads});
}

const struct sublayer MAMBA_MIXER = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .maps_output = true,
};
