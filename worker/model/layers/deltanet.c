/* Gated DeltaNet: a convolution of the queries, keys and values, the gated delta rule, RMSNorm on each head,
 * and a gate.
 *
 * Quantized checkpoints give the projections different types, so only b and a are fused. Qwen3-Next publishes
 * q, k, v and z as one matrix and b and a as another, each with a key head's outputs together. */
#include "base/memory.h"
#include "model/layers/recurrent.h"

enum weight_slot {
    QKV_PROJECTION = RECURRENT_WEIGHTS, /* NULL if interleaved */
    GATE_PROJECTION,
    BA_PROJECTION,
    HEAD_NORM,
};

enum activation_slot {
    QKV = RECURRENT_ACTIVATIONS,
    GATE, /* z; or if interleaved, q, k, v and z */
    BA,
};

static const struct scan_keys KEYS = {
    .taps = "linear_conv_kernel_dim",
    .heads = "linear_num_value_heads",
    .key_heads = "linear_num_key_heads",
    .key_size = "linear_key_head_dim",
    .value_size = "linear_value_head_dim",
};

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    (void)config;
    struct recurrent_config *recurrent = &layer->mixer.recurrent;
    const json_t *gate = setting_get(settings, "output_gate_type");
    recurrent->gate = setting_is_text(gate, "sigmoid") ? FUNCTION_SIGMOID : FUNCTION_SILU;
    if (gate && recurrent->gate == FUNCTION_SILU && !setting_is_text(gate, "silu") &&
        !setting_is_text(gate, "swish")) {
        return setting_refuse("output_gate_type", gate, "use a model where it is silu or sigmoid", error);
    }
    bool tiled = false;
    bool valid = setting_read_flag(&tiled, settings, "linear_value_heads_tiled", error);
    recurrent->scan.tiled = tiled;
    return valid && recurrent_read_scan(layer, settings, &KEYS, error);
}

static int gate_width(const struct mixer_config *mixer) {
    return mixer->output_size +
           (mixer->variant == DELTANET_INTERLEAVED ? mixer->recurrent.convolution.channels : 0);
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct mixer_config *mixer = &layer->mixer;
    struct module_weights *own = weights->mixer;
    int hidden = walk->config->hidden_size;
    int heads = mixer->recurrent.scan.heads;
    size_t outer = recurrent_map(walk, weights, layer, "linear_attn", "conv1d");
    walk->is_reordered = mixer->recurrent.scan.tiled && heads > mixer->recurrent.scan.key_heads;
    if (mixer->variant == DELTANET_INTERLEAVED) {
        weight_map_linear(walk, &own[GATE_PROJECTION], MODULES({"in_proj_qkvz", gate_width(mixer)}), hidden,
                          false);
        weight_map_linear(walk, &own[BA_PROJECTION], MODULES({"in_proj_ba", 2 * heads}), hidden, false);
    } else {
        weight_map_linear(walk, &own[GATE_PROJECTION], MODULES({"in_proj_z", gate_width(mixer)}), hidden,
                          false);
        weight_map_linear(walk, &own[BA_PROJECTION], MODULES({"in_proj_b", heads}, {"in_proj_a", heads}),
                          hidden, false);
        weight_map_linear(walk, &own[QKV_PROJECTION],
                          MODULES({"in_proj_qkv", mixer->recurrent.convolution.channels}), hidden, false);
    }
    weight_map_vector(walk, &own[HEAD_NORM].weight, ROLE_PLAIN_SCALE,
                      MODULES({"norm", mixer->recurrent.scan.value_size}), ".weight");
    recurrent_map_output(walk, weights, layer, outer);
    walk->is_reordered = false;
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct mixer_config *mixer = &layer->config->mixer;
    struct activation **own = layer->mixer;
    recurrent_make_activations(setup, layer);
    own[QKV] = forward_activation(setup, "to convolve", EXTENT_ROWS, mixer->recurrent.convolution.channels,
                                  PRECISION_F32);
    own[GATE] = forward_activation(setup, "delta gate", EXTENT_ROWS, gate_width(mixer), PRECISION_F32);
    own[BA] =
        forward_activation(setup, "delta ba", EXTENT_ROWS, 2 * mixer->recurrent.scan.heads, PRECISION_F32);
}

/* Copies the interleaved q, k and v to QKV, and returns where z is. */
static struct column_range separate_qkv(const struct forward *forward, const struct forward_layer *layer,
                                        struct step *step) {
    const struct scan_shape *shape = &layer->config->mixer.recurrent.scan;
    int values = shape->heads / shape->key_heads * shape->value_size;
    const int runs[] = {shape->key_size, shape->key_size, values};
    struct column_range part = {layer->mixer[GATE], .stride = 2 * (shape->key_size + values)};
    for (size_t i = 0; i < COUNT_OF(runs); part.first += runs[i++]) {
        part.run = runs[i];
        forward->ops->elementwise(step, layer->mixer[QKV],
                                  &(struct elementwise){.a = part,
                                                        .first_output = part.first * shape->key_heads,
                                                        .width = part.run * shape->key_heads});
    }
    return part;
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct scan_shape *shape = &mixer->recurrent.scan;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    const struct activation *normed = forward->rows[EXTENT_ROWS].normed;
    forward_linear(forward, step, own[GATE], normed, &weights[GATE_PROJECTION], EPILOGUE_STORE);
    forward_linear(forward, step, own[BA], normed, &weights[BA_PROJECTION], EPILOGUE_STORE);
    struct column_range gate = {own[GATE]};
    int together = shape->heads;
    if (mixer->variant == DELTANET_INTERLEAVED) {
        gate = separate_qkv(forward, layer, step);
        together = shape->heads / shape->key_heads;
    } else {
        forward_linear(forward, step, own[QKV], normed, &weights[QKV_PROJECTION], EPILOGUE_STORE);
    }

    recurrent_convolve(forward, layer, step, own[QKV], 0);
    recurrent_scan(
        forward, layer, step,
        (struct scan){.rule = SCAN_DELTA,
                      .first_key = scan_key_width(shape),
                      .first_value = 2 * scan_key_width(shape),
                      .strengths = {own[BA], .run = together, .stride = 2 * together},
                      .steps = {own[BA], .first = together, .run = together, .stride = 2 * together}});

    struct activation *scanned = own[RECURRENT_SCANNED];
    forward->ops->norm(step, scanned, scanned,
                       &(struct norm){.scale = weights[HEAD_NORM].weight,
                                      .epsilon = forward->config->norm_epsilon,
                                      .group = shape->value_size,
                                      .stores = true});
    forward->ops->elementwise(
        step, layer->mixed,
        &(struct elementwise){.a = gate, .function = mixer->recurrent.gate, .b = {scanned}});
}

const struct sublayer DELTANET_MIXER = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .maps_output = true,
};
