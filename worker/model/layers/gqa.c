/* Grouped-query attention (GQA), full or over a sliding window, with the variants of struct gqa_traits. */
#include <math.h>

#include "model/layers/indexer.h"

enum weight_slot {
    QKV_PROJECTION,
    QUERY_NORM,
    KEY_NORM,
    GATE_PROJECTION,
    SINKS
};
enum activation_slot {
    QKV,
    QUERIES,
    GATES
};

static bool read_heads(struct mixer_config *mixer, const struct model_config *config, const json_t *settings,
                       struct error *error) {
    if (!setting_read_size(&mixer->query_heads, settings, "num_attention_heads", MAX_HEADS, error)) {
        return false;
    }
    mixer->kv_heads = mixer->query_heads;
    mixer->head_size = config->hidden_size / mixer->query_heads;
    const char *heads_key = "num_global_key_value_heads";
    const char *size_key = "global_head_dim";
    heads_key = mixer->window == 0 && setting_get(settings, heads_key) ? heads_key : "num_key_value_heads";
    size_key = mixer->window == 0 && setting_get(settings, size_key) ? size_key : "head_dim";
    return setting_read_size(&mixer->kv_heads, settings, heads_key, MAX_HEADS, error) &&
           setting_read_multiple(&mixer->query_heads, settings, "num_attention_heads", MAX_HEADS,
                                 mixer->kv_heads, error) &&
           setting_read_multiple(&mixer->head_size, settings, size_key, MAX_HEAD_SIZE, HEAD_SIZE_MULTIPLE,
                                 error);
}

static bool read_scale(struct mixer_config *mixer, const json_t *settings, struct error *error) {
    double divisor = mixer->head_size;
    if (!setting_read_number(&divisor, settings, "query_pre_attn_scalar", error)) {
        return false;
    }
    double scale = 1 / sqrtf((float)divisor);
    double factor = 1;
    bool valid = setting_read_number(&scale, settings, "attention_multiplier", error) &&
                 setting_read_number(&factor, settings, "qk_scale_factor", error);
    mixer->scale = (float)(scale * factor);
    return valid;
}

/* Despite its name, no_rope_layers has 1 for a layer with RoPE. */
static bool read_rope_size(struct mixer_config *mixer, int index, const json_t *settings,
                           struct error *error) {
    const json_t *type = json_object_get(settings, "position_embedding_type");
    bool has_rope = !type || setting_is_text(type, "rope");
    if (!has_rope && !json_is_null(type) && !setting_is_text(type, "nope")) {
        return setting_refuse("position_embedding_type", type, "use a model where it is rope or nope", error);
    }
    int period = INT32_MAX;
    if (!setting_read_size(&period, settings, "no_rope_layer_interval", INT32_MAX, error)) {
        return false;
    }
    const json_t *list = setting_get(settings, "no_rope_layers");
    const json_t *listed = json_array_get(list, index);
    has_rope = has_rope && (list ? json_integer_value(listed) != 0 : (index + 1) % period != 0);
    mixer->rope_size = has_rope ? mixer->head_size : 0;
    return !list || json_is_integer(listed) ||
           error_set(error, ERROR_SETUP, "no_rope_layers must have 0 or 1 for each layer");
}

static bool read_traits(struct mixer_config *mixer, const struct family_names *names, const json_t *settings,
                        struct error *error) {
    struct gqa_traits *traits = &mixer->gqa;
    bool has_norms = names->query_norm != NULL;
    bool keys_are_values = false;
    if (!setting_read_flag(&has_norms, settings, "use_qk_norm", error) ||
        !setting_read_flag(&keys_are_values, settings, "attention_k_eq_v", error)) {
        return false;
    }
    const json_t *norm_type = setting_get(settings, "qk_norm_type");
    if (setting_is_text(norm_type, "without_scale")) {
        traits->qk_norm = QK_NORM_WITHOUT_SCALE;
    } else if (has_norms) {
        traits->qk_norm = setting_is_text(norm_type, "per_layer") ? QK_NORM_ALL_HEADS : QK_NORM_EACH_HEAD;
    }
    traits->kv = keys_are_values && mixer->window == 0 ? KV_KEYS_AS_VALUES : KV_PROJECTED;
    traits->has_gated_queries = json_is_true(setting_get(settings, "attn_output_gate"));
    traits->norms_values = json_is_true(setting_get(settings, "norms_values"));
    return true;
}

/* Each of the last few layers reads the KV of the last layer of its type before them. */
static bool read_kv_source(const struct model_config *config, struct mixer_config *mixer, int index,
                           const json_t *settings, struct error *error) {
    static const char key[] = "num_kv_shared_layers";
    int sharing = 0;
    if (!setting_read_count(&sharing, settings, key, config->layer_count, error)) {
        return false;
    }
    if (index < config->layer_count - sharing) {
        return true;
    }
    for (int source = config->layer_count - sharing - 1; source >= 0; source--) {
        if (config->layers[source].mixer.window == mixer->window) {
            mixer->gqa.kv = KV_STORED;
            mixer->gqa.kv_source = source;
            return true;
        }
    }
    return setting_refuse(key, setting_get(settings, key), "use a model with earlier layers of each type",
                          error);
}

static struct qkv_layout layout_of(const struct mixer_config *mixer) {
    const struct kv_shape shape = mixer_kv_need(mixer).shape;
    return qkv_layout_of(&shape, mixer->gqa.kv, mixer->gqa.has_gated_queries);
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    int index = (int)(layer - config->layers);
    bool valid = read_heads(mixer, config, settings, error) && read_scale(mixer, settings, error) &&
                 read_rope_size(mixer, index, settings, error) &&
                 read_traits(mixer, config->family->names, settings, error) &&
                 read_kv_source(config, mixer, index, settings, error) &&
                 indexer_read_config(config, layer, settings, error);
    mixer->value_size = mixer->head_size;
    if (mixer->gqa.kv != KV_STORED) {
        layer->cache.kv[0] = mixer_kv_need(mixer);
    }
    return valid;
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct model_config *config = walk->config;
    const struct family_names *names = config->family->names;
    const struct mixer_config *mixer = &layer->mixer;
    const struct gqa_traits *traits = &mixer->gqa;
    const struct qkv_layout layout = layout_of(mixer);
    struct module_weights *own = weights->mixer;
    int queries = mixer_output_size(mixer);
    int keys = mixer->kv_heads * mixer->head_size;
    const struct module_name *modules =
        names->qkv[1] ? MODULES({names->qkv[0], layout.first_key},
                                {traits->kv == KV_STORED ? NULL : names->qkv[1], keys},
                                {traits->kv == KV_PROJECTED ? names->qkv[2] : NULL, keys})
                      : MODULES({names->qkv[0], layout.width});
    weight_map_linear(walk, &own[QKV_PROJECTION], modules, config->hidden_size, config->attention_bias);
    if (traits->qk_norm == QK_NORM_EACH_HEAD || traits->qk_norm == QK_NORM_ALL_HEADS) {
        bool each = traits->qk_norm == QK_NORM_EACH_HEAD;
        weight_map_norm(walk, &own[QUERY_NORM], names->query_norm, each ? mixer->head_size : queries);
        weight_map_norm(walk, &own[KEY_NORM], traits->kv == KV_STORED ? NULL : names->key_norm,
                        each ? mixer->head_size : keys);
    }
    if (names->attention_gate) {
        weight_map_linear(walk, &own[GATE_PROJECTION], MODULES({names->attention_gate, queries}),
                          config->hidden_size, false);
    }
    if (names->sinks) {
        weight_map_vector(walk, &own[SINKS].weight, ROLE_BIAS, MODULES({names->sinks, mixer->query_heads}),
                          "");
    }
    indexer_map_weights(walk, weights, layer);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct mixer_config *mixer = &layer->config->mixer;
    int queries = mixer_output_size(mixer);
    int gates = setup->forward->config->family->names->attention_gate ? queries : 0;
    enum precision precision = mixer->gqa.qk_norm == QK_NORM_ALL_HEADS ? PRECISION_F32 : PRECISION_EITHER;
    layer->mixer[QKV] = forward_activation(setup, "qkv", EXTENT_ROWS, layout_of(mixer).width, precision);
    layer->mixer[QUERIES] = forward_activation(setup, "queries", EXTENT_ROWS, queries, PRECISION_OPERAND);
    layer->mixer[GATES] = forward_activation(setup, "gates", EXTENT_ROWS, gates, PRECISION_EITHER);
    indexer_make_activations(setup, layer);
}

static void norm_columns(const struct forward *forward, struct step *step, struct activation *qkv,
                         const struct module_weights *norm, int first, int width) {
    forward->ops->norm(step, qkv, qkv,
                       &(struct norm){.scale = norm->weight,
                                      .epsilon = forward->config->norm_epsilon,
                                      .first_input = first,
                                      .first_output = first,
                                      .width = width,
                                      .stores = true});
}

/* From the layer's projection to its queries, and to the pool. */
static void prepare_heads(const struct forward *forward, struct forward_layer *layer, struct step *step,
                          int kv_layer) {
    const struct model_config *config = forward->config;
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct gqa_traits *traits = &mixer->gqa;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    struct rope_args rope = {
        .rope_table = mixer->rope_size > 0 ? forward->rope_tables[mixer->rope] : NULL,
        .query_scaling = config->query_scaling,
        .value_epsilon = traits->norms_values ? config->norm_epsilon : 0,
        .kv = traits->kv,
        .has_gates = traits->has_gated_queries,
    };
    if (traits->qk_norm == QK_NORM_ALL_HEADS) {
        int queries = mixer_output_size(mixer);
        norm_columns(forward, step, own[QKV], &weights[QUERY_NORM], 0, queries);
        norm_columns(forward, step, own[QKV], &weights[KEY_NORM], queries,
                     mixer->kv_heads * mixer->head_size);
    } else if (traits->qk_norm != QK_NORM_NONE) {
        rope.query_norm = (struct norm){weights[QUERY_NORM].weight, NULL, config->norm_epsilon};
        rope.key_norm = (struct norm){weights[KEY_NORM].weight, NULL, config->norm_epsilon};
    }
    forward->ops->rope_store_kv(step, own[QUERIES], forward->pool, kv_layer, own[QKV], &rope);
}

static void gate_result(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    struct activation *const *own = layer->mixer;
    struct elementwise gating = {.a = {own[GATES]}, .b = {layer->mixed}, .function = FUNCTION_SIGMOID};
    if (own[GATES]) {
        forward_linear(forward, step, own[GATES], forward->rows[EXTENT_ROWS].normed,
                       &layer->weights->mixer[GATE_PROJECTION], EPILOGUE_STORE);
    } else if (mixer->gqa.has_gated_queries) {
        gating.a = (struct column_range){own[QKV], mixer->head_size, mixer->head_size, 2 * mixer->head_size};
    } else {
        return;
    }
    forward->ops->elementwise(step, layer->mixed, &gating);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct module_weights *weights = layer->weights->mixer;
    int kv_layer = (mixer->gqa.kv == KV_STORED ? &forward->layers[mixer->gqa.kv_source] : layer)->kv[0];
    forward_linear(forward, step, layer->mixer[QKV], forward->rows[EXTENT_ROWS].normed,
                   &weights[QKV_PROJECTION], EPILOGUE_STORE);
    prepare_heads(forward, layer, step, kv_layer);
    if (mixer->indexer.heads > 0) {
        indexer_attend(forward, layer, step, layer->mixed, layer->mixer[QUERIES],
                       forward->rows[EXTENT_ROWS].normed);
    } else {
        forward->ops->attend(step, layer->mixed, layer->mixer[QUERIES], forward->pool, kv_layer, mixer->scale,
                             model_config_window(forward->config, layer->index), weights[SINKS].weight);
    }
    gate_result(forward, layer, step);
}

const struct sublayer GQA_MIXER = {read_config, map_weights, make_activations, run};
