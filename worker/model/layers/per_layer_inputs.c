/* Gemma 4's per-layer embeddings. A token has a short input for each layer: its row of a second table, plus a
 * projection of its embedding. After its MLP, a layer gates its input by the residual, and adds that. */
#include <math.h>

#include "model/layers/layers.h"

enum model_weight_slot {
    TABLE,
    PROJECTION,
    PROJECTION_NORM
};
enum weight_slot {
    GATE,
    OUTPUT,
    OUTPUT_NORM
};
enum activation_slot {
    PROJECTED,
    ALL_INPUTS,
    INPUTS, /* the same, for the layer's rows */
    GATES,
    GATED
};

static int total_size(const struct model_config *config) {
    return config->layer_count * config->per_layer_input_size;
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    (void)layer;
    static const char size_key[] = "hidden_size_per_layer_input";
    static const char vocabulary_key[] = "vocab_size_per_layer_input";
    int *size = &config->per_layer_input_size;
    int limit = MAX_WIDTH / config->layer_count;
    if (!setting_read_count(size, settings, size_key, limit, error)) {
        return false;
    }
    const json_t *vocabulary = setting_get(settings, vocabulary_key);
    return *size == 0 || (setting_read_multiple(size, settings, size_key, limit, WIDTH_MULTIPLE, error) &&
                          (json_integer_value(vocabulary) == config->vocabulary_size ||
                           setting_refuse(vocabulary_key, vocabulary ? vocabulary : json_null(),
                                          "use a model where it is the vocab_size", error)));
}

static void map_model_weights(struct weight_walk *walk, struct weights *weights) {
    const struct model_config *config = walk->config;
    struct module_weights *own = weights->extra;
    if (total_size(config) == 0) {
        return;
    }
    weight_map_matrix(
        walk, (struct weight_mapping){&own[TABLE].weight, WEIGHT_TABLE, ROLE_TABLE, total_size(config)},
        MODULES({"embed_tokens_per_layer", config->vocabulary_size}));
    weight_map_linear(walk, &own[PROJECTION], MODULES({"per_layer_model_projection", total_size(config)}),
                      config->hidden_size, false);
    weight_map_norm(walk, &own[PROJECTION_NORM], "per_layer_projection_norm", config->per_layer_input_size);
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    (void)layer;
    int hidden = walk->config->hidden_size;
    int size = walk->config->per_layer_input_size;
    if (size > 0) {
        weight_map_linear(walk, &weights->extra[GATE], MODULES({"per_layer_input_gate", size}), hidden,
                          false);
        weight_map_linear(walk, &weights->extra[OUTPUT], MODULES({"per_layer_projection", hidden}), size,
                          false);
        weight_map_norm(walk, &weights->extra[OUTPUT_NORM], "post_per_layer_input_norm", hidden);
    }
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    int size = setup->forward->config->per_layer_input_size;
    int total = total_size(setup->forward->config);
    struct activation **own = layer->extra;
    own[PROJECTED] = forward_activation(setup, "projected embedding", EXTENT_ROWS, total, PRECISION_F32);
    own[ALL_INPUTS] = forward_activation(setup, "layers' inputs", EXTENT_ROWS, total, PRECISION_F32);
    own[INPUTS] = forward_activation(setup, "layers' inputs", layer->mlp_extent, total, PRECISION_F32);
    own[GATES] = forward_activation(setup, "input gates", layer->mlp_extent, size, PRECISION_F32);
    own[GATED] = forward_activation(setup, "gated input", layer->mlp_extent, size, PRECISION_OPERAND);
}

static void begin(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct model_config *config = forward->config;
    const struct module_weights *weights = forward->weights->extra;
    const struct row_state *rows = &forward->rows[EXTENT_ROWS];
    struct activation *const *own = layer->extra;
    int size = config->per_layer_input_size;
    if (size == 0) {
        return;
    }
    forward->ops->embed(step, own[ALL_INPUTS],
                        &(struct embedding){weights[TABLE].weight, sqrtf((float)size)});
    forward->ops->elementwise(step, rows->normed, &(struct elementwise){.a = {rows->residual}});
    forward_linear(forward, step, own[PROJECTED], rows->normed, &weights[PROJECTION], EPILOGUE_STORE);
    /* This epsilon stands for dividing the projection by the root of the hidden size. */
    const struct norm norm = {.scale = weights[PROJECTION_NORM].weight,
                              .epsilon = config->norm_epsilon * (float)config->hidden_size,
                              .group = size};
    forward->ops->norm(step, own[ALL_INPUTS], own[PROJECTED], &norm);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct module_weights *weights = layer->weights->extra;
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    struct activation *const *own = layer->extra;
    int size = forward->config->per_layer_input_size;
    if (size == 0) {
        return;
    }
    if (layer->index == forward->last_caching) {
        forward->ops->gather(step, own[INPUTS], own[ALL_INPUTS]);
    }
    forward->ops->elementwise(step, rows->normed, &(struct elementwise){.a = {rows->residual}});
    forward_linear(forward, step, own[GATES], rows->normed, &weights[GATE], EPILOGUE_STORE);
    const struct elementwise gating = {.a = {own[GATES]},
                                       .b = {own[INPUTS], layer->index * size},
                                       .function = FUNCTION_GELU,
                                       .factor = (float)M_SQRT1_2};
    forward->ops->elementwise(step, own[GATED], &gating);
    forward_add_branch(forward, step, rows, own[GATED], &weights[OUTPUT], &weights[OUTPUT_NORM]);
}

const struct sublayer PER_LAYER_INPUTS = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .map_model_weights = map_model_weights,
    .begin = begin,
};
