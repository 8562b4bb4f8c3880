#include "model/layers/compressor.h"

enum {
    MAX_STRIDE = 1024
};

/* A LayerNorm here does not follow rms_norm_eps. */
static const float LAYER_NORM_EPSILON = 1e-6F;

enum activation_slot {
    PROJECTED,
    POOLED,
    ENTRY
};

struct kv_need compressor_entries(int size, int stride, int window) {
    return (struct kv_need){.shape = {.kv_heads = 1, .head_size = size, .mla_rank = size, .stride = stride},
                            .window = window,
                            .never_fp8 = true};
}

bool compressor_read_stride(int *stride, const json_t *settings, const char *key, struct error *error) {
    return setting_read_size(stride, settings, key, MAX_STRIDE, error) &&
           ((*stride & (*stride - 1)) == 0 ||
            setting_refuse(key, setting_get(settings, key), "use a model where it is a power of two", error));
}

static bool pools(const struct compressor_config *config) {
    return config->stride > 1 || config->pooling != POOLING_MEAN;
}

/* How many gates a row has, which is also how many values, unless it has no gates. */
static int gate_count(const struct compressor_config *config) {
    return config->pooling == POOLING_MEAN ? 0 : pooling_series(config->pooling) * config->size;
}

void compressor_declare(struct layer_cache *cache, const struct compressor_config *config,
                        const struct compressor_place *place) {
    cache->kv[place->kv] = compressor_entries(config->size, config->stride, 0);
    if (pools(config)) {
        cache->states[place->state] = (struct state_shape){1, pooling_state_size(config->size)};
    }
}

void compressor_map_gated(struct weight_walk *layer_walk, struct module_weights *own, const char *name,
                          const struct compressor_config *config) {
    struct weight_walk walk = *layer_walk;
    int gates = gate_count(config);
    weight_walk_enter(&walk, name);
    weight_map_linear(&walk, &own[COMPRESSOR_PROJECTION], MODULES({"wkv", gates}, {"wgate", gates}),
                      walk.config->hidden_size, false);
    weight_map_flattened(&walk, &own[COMPRESSOR_GATE_BIAS].bias, ROLE_BIAS, "ape",
                         (int[MAX_FLATTENED_RANK]){config->stride, gates});
    weight_map_norm(&walk, &own[COMPRESSOR_NORM], "norm", config->size);
    layer_walk->failed = walk.failed;
}

void compressor_make_activations(struct forward_setup *setup, struct activation **own,
                                 const struct compressor_config *config) {
    int size = config->size;
    int projected = config->pooling == POOLING_MEAN ? size : 2 * gate_count(config);
    own[PROJECTED] = forward_activation(setup, "to pool", EXTENT_ROWS, projected, PRECISION_F32);
    own[POOLED] = forward_activation(setup, "pooled", EXTENT_ROWS, pools(config) ? size : 0, PRECISION_F32);
    own[ENTRY] = forward_activation(setup, "entry", EXTENT_ROWS, size, PRECISION_OPERAND);
}

struct rope_heads_args compressor_rope(const struct forward *forward, const struct forward_layer *layer,
                                       const struct activation *in, int size) {
    const struct mixer_config *mixer = &layer->config->mixer;
    return (struct rope_heads_args){.in = in,
                                    .head_size = size,
                                    .frequencies = forward->weights->frequencies[mixer->rope],
                                    .magnitude = forward->config->ropes[mixer->rope].magnitude,
                                    .trailing = mixer->entry_rope == ENTRY_ROPE_TRAILING,
                                    .interleaved = mixer->entry_rope != ENTRY_ROPE_NEOX};
}

void compressor_run(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    const struct compressor_config *config, const struct compressor_place *place) {
    const struct module_weights *weights = layer->weights->mixer + place->first_slot;
    struct activation *const *own = layer->mixer + place->first_slot;
    forward_linear(forward, step, own[PROJECTED], forward->rows[EXTENT_ROWS].normed,
                   &weights[COMPRESSOR_PROJECTION], EPILOGUE_STORE);
    if (pools(config)) {
        forward->ops->compress(step, own[POOLED],
                               &(struct compress_args){.in = own[PROJECTED],
                                                       .pooling = config->pooling,
                                                       .stride = config->stride,
                                                       .gate_bias = weights[COMPRESSOR_GATE_BIAS].bias,
                                                       .pool = forward->pool,
                                                       .state = layer->state[place->state]});
    }
    struct rope_heads_args rope =
        compressor_rope(forward, layer, own[pools(config) ? POOLED : PROJECTED], config->size);
    rope.scale = weights[COMPRESSOR_NORM].weight;
    rope.bias = weights[COMPRESSOR_NORM].bias;
    rope.epsilon = rope.bias ? LAYER_NORM_EPSILON : forward->config->norm_epsilon;
    rope.pool = forward->pool;
    rope.layer = layer->kv[place->kv];
    forward->ops->rope_heads(step, own[ENTRY], &rope);
}
