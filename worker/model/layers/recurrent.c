#include "model/layers/recurrent.h"

#include <stdio.h>

enum state_slot {
    HISTORY,
    SCAN_STATE
};

bool recurrent_read_convolution(struct layer_config *layer, int channels, const json_t *settings,
                                const char *taps_key, struct error *error) {
    struct convolution_shape *shape = &layer->mixer.recurrent.convolution;
    *shape = (struct convolution_shape){.channels = channels, .dilation = 1};
    if (!setting_read_size(&shape->taps, settings, taps_key, MAX_HISTORY + 1, error)) {
        return false;
    }
    layer->cache.states[HISTORY] = convolution_state_shape(shape);
    return shape->taps > 1 || setting_refuse(taps_key, setting_get(settings, taps_key),
                                             "use a model where it is 2 or more", error);
}

bool recurrent_read_scan(struct layer_config *layer, const json_t *settings, const struct scan_keys *keys,
                         struct error *error) {
    struct scan_shape *shape = &layer->mixer.recurrent.scan;
    if (!setting_read_size(&shape->key_heads, settings, keys->key_heads, MAX_HEADS, error) ||
        !setting_read_multiple(&shape->heads, settings, keys->heads, MAX_HEADS, shape->key_heads, error) ||
        !setting_read_multiple(&shape->key_size, settings, keys->key_size, MAX_SCAN_KEY_SIZE,
                               RECURRENT_MULTIPLE, error) ||
        !setting_read_multiple(&shape->value_size, settings, keys->value_size, MAX_WIDTH / MAX_HEADS,
                               RECURRENT_MULTIPLE, error)) {
        return false;
    }
    layer->mixer.output_size = shape->heads * shape->value_size;
    layer->cache.states[SCAN_STATE] = scan_state_shape(shape);
    return recurrent_read_convolution(layer, 2 * scan_key_width(shape) + layer->mixer.output_size, settings,
                                      keys->taps, error);
}

size_t recurrent_map(struct weight_walk *walk, struct layer_weights *weights,
                     const struct layer_config *layer, const char *module, const char *name) {
    const struct recurrent_config *config = &layer->mixer.recurrent;
    struct module_weights *own = weights->mixer;
    size_t outer = weight_walk_enter(walk, module);

    int channels = config->convolution.channels;
    char weight[LINEAR_NAME_SIZE / 2];
    snprintf(weight, sizeof weight, "%s.weight", name);
    weight_map_flattened(walk, &own[RECURRENT_TAPS].weight, ROLE_TAPS, weight,
                         (const int[]){channels, 1, config->convolution.taps});
    if (config->has_convolution_bias) {
        weight_map_vector(walk, &own[RECURRENT_TAPS].bias, ROLE_BIAS, MODULES({name, channels}), ".bias");
    }
    int heads = config->scan.heads;
    if (heads > 0) {
        weight_map_vector(walk, &own[RECURRENT_STEP_BIAS].weight, ROLE_BIAS, MODULES({"dt_bias", heads}), "");
        weight_map_vector(walk, &own[RECURRENT_LOG_RATES].weight, ROLE_BIAS, MODULES({"A_log", heads}), "");
    }
    return outer;
}

void recurrent_map_output(struct weight_walk *walk, struct layer_weights *weights,
                          const struct layer_config *layer, size_t outer) {
    weight_map_linear(walk, &weights->output, MODULES({"out_proj", walk->config->hidden_size}),
                      layer->mixer.output_size, layer->mixer.recurrent.has_projection_bias);
    weight_walk_leave(walk, outer);
}

void recurrent_make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct recurrent_config *config = &layer->config->mixer.recurrent;
    layer->mixer[RECURRENT_CONVOLVED] =
        forward_activation(setup, "convolved", EXTENT_ROWS, config->convolution.channels, PRECISION_F32);
    layer->mixer[RECURRENT_SCANNED] = forward_activation(
        setup, "scanned", EXTENT_ROWS, config->scan.heads * config->scan.value_size, PRECISION_F32);
}

void recurrent_convolve(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                        const struct activation *in, int first_input) {
    const struct recurrent_config *config = &layer->config->mixer.recurrent;
    const struct module_weights *taps = &layer->weights->mixer[RECURRENT_TAPS];
    const struct convolution convolution = {
        .shape = config->convolution,
        .in = in,
        .first_input = first_input,
        .weights = taps->weight,
        .bias = taps->bias,
        .silu = config->scan.heads > 0,
        .pool = forward->pool,
        .state = layer->state[HISTORY],
    };
    forward->ops->convolve(step, layer->mixer[RECURRENT_CONVOLVED], &convolution);
}

void recurrent_scan(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    struct scan scan) {
    scan.shape = layer->config->mixer.recurrent.scan;
    scan.in = layer->mixer[RECURRENT_CONVOLVED];
    scan.step_bias = layer->weights->mixer[RECURRENT_STEP_BIAS].weight;
    scan.log_rates = layer->weights->mixer[RECURRENT_LOG_RATES].weight;
    scan.pool = forward->pool;
    scan.state = layer->state[SCAN_STATE];
    forward->ops->scan(step, layer->mixer[RECURRENT_SCANNED], &scan);
}
