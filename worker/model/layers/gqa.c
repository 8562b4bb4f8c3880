/* Grouped-query attention (GQA), full or over a sliding window, perhaps with RMSNorm on each head. */
#include <math.h>

#include "model/layers/layers.h"

enum weight_slot {
    QKV_PROJECTION,
    QUERY_NORM,
    KEY_NORM
};
enum activation_slot {
    QKV,
    QUERIES
};

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    if (!setting_read_size(&mixer->query_heads, settings, "num_attention_heads", MAX_HEADS, error)) {
        return false;
    }
    mixer->kv_heads = mixer->query_heads;
    mixer->head_size = config->hidden_size / mixer->query_heads;
    if (!setting_read_size(&mixer->kv_heads, settings, "num_key_value_heads", MAX_HEADS, error) ||
        !setting_read_multiple(&mixer->query_heads, settings, "num_attention_heads", MAX_HEADS,
                               mixer->kv_heads, error) ||
        !setting_read_multiple(&mixer->head_size, settings, "head_dim", MAX_HEAD_SIZE, HEAD_SIZE_MULTIPLE,
                               error)) {
        return false;
    }
    double divisor = mixer->value_size = mixer->rope_size = mixer->head_size;
    bool valid = setting_read_number(&divisor, settings, "query_pre_attn_scalar", error);
    mixer->scale = 1 / sqrtf((float)divisor);
    layer->cache.kv[0] = mixer_kv_need(mixer);
    return valid;
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct model_config *config = walk->config;
    const struct family_names *names = config->family->names;
    const struct mixer_config *mixer = &layer->mixer;
    const char *const *qkv = names->qkv;
    int queries = mixer->query_heads * mixer->head_size;
    int keys = mixer->kv_heads * mixer->head_size;
    const struct module_name *modules = qkv[1] ? MODULES({qkv[0], queries}, {qkv[1], keys}, {qkv[2], keys})
                                               : MODULES({qkv[0], queries + 2 * keys});
    weight_map_linear(walk, &weights->mixer[QKV_PROJECTION], modules, config->hidden_size,
                      config->attention_bias);
    weight_map_norm(walk, &weights->mixer[QUERY_NORM], names->query_norm, mixer->head_size);
    weight_map_norm(walk, &weights->mixer[KEY_NORM], names->key_norm, mixer->head_size);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct mixer_config *mixer = &layer->config->mixer;
    int queries = mixer->query_heads * mixer->head_size;
    int keys = mixer->kv_heads * mixer->head_size;
    layer->mixer[QKV] = forward_activation(setup, "qkv", EXTENT_ROWS, queries + 2 * keys, PRECISION_EITHER);
    layer->mixer[QUERIES] = forward_activation(setup, "queries", EXTENT_ROWS, queries, PRECISION_OPERAND);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    float epsilon = forward->config->norm_epsilon;
    const struct rope_args rope = {
        .query_norm = {weights[QUERY_NORM].weight, NULL, epsilon},
        .key_norm = {weights[KEY_NORM].weight, NULL, epsilon},
        .rope_table = forward->rope_tables[mixer->rope],
    };
    forward_linear(forward, step, own[QKV], forward->rows[EXTENT_ROWS].normed, &weights[QKV_PROJECTION],
                   EPILOGUE_STORE);
    forward->ops->rope_store_kv(step, own[QUERIES], forward->pool, layer->kv[0], own[QKV], &rope);
    forward->ops->attend(step, layer->mixed, own[QUERIES], forward->pool, layer->kv[0], mixer->scale,
                         model_config_window(forward->config, layer->index));
}

const struct sublayer GQA_MIXER = {read_config, map_weights, make_activations, run};
