/* DeepSeek V4's attention. All heads share one key, which is also the value, so RoPE is undone on the result.
 * A row attends over a sliding window and, in most layers, over entries that each pool a run of positions:
 * all of them if the runs are long, or else an indexer's choice. */
#include <math.h>

#include "base/memory.h"
#include "model/layers/compressor.h"
#include "model/layers/indexer.h"

enum weight_slot {
    QUERY_DOWN = COMPRESSOR_SLOTS,
    QUERY_NORM,
    QUERY_UP,
    KEY_PROJECTION,
    KEY_NORM,
    SINKS,
    OUTPUT_GROUPS, /* each from some heads to its part of `mixed` */
};

enum activation_slot {
    QUERY_LATENT = COMPRESSOR_SLOTS,
    QUERY_NORMED,
    PROJECTED_QUERIES,
    QUERIES,
    PROJECTED_KEY,
    KEY,
    ATTENDED,
};

enum {
    WINDOW_KV = 0
};

static const struct compressor_place ENTRIES = {.first_slot = 0, .kv = 2, .state = 1};

/* By the mixer's variant. */
static const struct {
    const char *type;
    const char *rate_key; /* the older spelling of its item in compress_rates */
    int rate;             /* the default, and what stands for the type in compress_ratios */
    enum pooling pooling;
} VARIANTS[] = {
    {"sliding_attention"},
    {"compressed_sparse_attention", "compress_rate_csa", 4, POOLING_OVERLAPPED},
    {"heavily_compressed_attention", "compress_rate_hca", 128, POOLING_GATED},
};

/* ---- The config. Its lists may go on past the last layer, for those of multi-token prediction. ---- */

static bool derive_layer_types(json_t *settings, struct error *error) {
    const json_t *given = setting_get(settings, "layer_types");
    const json_t *ratios = setting_get(settings, "compress_ratios");
    int count = 0;
    if (!setting_read_size(&count, settings, "num_hidden_layers", MAX_LAYERS, error)) {
        return false;
    }
    json_t *types = json_array();
    for (int layer = 0; layer < count; layer++) {
        const json_t *ratio = json_array_get(ratios, layer);
        for (size_t i = 0; !given && i < COUNT_OF(VARIANTS); i++) {
            bool is_usual = i == (layer >= 2 && layer % 2 == 1 ? 1 : 2);
            if (ratios ? json_is_integer(ratio) && json_integer_value(ratio) == VARIANTS[i].rate : is_usual) {
                json_array_append_new(types, json_string(VARIANTS[i].type));
            }
        }
        json_array_append(types, json_array_get(given, layer));
    }
    bool valid = given || json_array_size(types) == (size_t)count ||
                 setting_refuse("compress_ratios", ratios, "it must have 0, 4 or 128 for each layer", error);
    json_object_set_new(settings, "layer_types", types);
    return valid;
}

/* Layers with entries have a RoPE of their own, and only it is scaled. */
static bool derive_rope(json_t *settings, struct error *error) {
    int head_size = 0;
    int rotated = 0;
    if (!setting_read_size(&head_size, settings, "head_dim", MAX_ENTRY_SIZE, error) ||
        !setting_read_count(&rotated, settings, "qk_rope_head_dim", head_size, error)) {
        return false;
    }
    if (!setting_get(settings, "partial_rotary_factor")) {
        json_object_set_new(settings, "partial_rotary_factor",
                            json_real(rotated > 0 ? (double)rotated / head_size : 0.125));
    }
    const char *key = setting_get(settings, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    json_t *given = setting_get(settings, key);
    if (given && !json_is_object(given)) {
        return setting_refuse(key, given, "it must be an object", error);
    }
    json_t *sliding = json_incref(setting_get(given, "main"));
    json_t *compressed = json_incref(setting_get(given, "compress"));
    if (!sliding && !compressed) {
        compressed = json_pack("{s:f}", "attention_factor", 1.0);
        json_object_update(compressed, given);
        json_object_set(compressed, "rope_theta", json_object_get(settings, "compress_rope_theta"));
        json_object_del(compressed, "partial_rotary_factor");
    } else if (!sliding || !compressed) {
        json_decref(sliding);
        json_decref(compressed);
        return setting_refuse(key, given, "it must have both main and compress, or neither", error);
    }
    json_object_set(settings, "rope_local_base_freq", json_object_get(settings, "rope_theta"));
    json_object_set_new(settings, "partial_rope", json_true());
    json_object_set_new(settings, "rope_parameters",
                        json_pack("{s:o, s:o?}", "full_attention", compressed, "sliding_attention", sliding));
    json_object_del(settings, "rope_scaling");
    return true;
}

bool compressed_attention_derive(json_t *settings, struct error *error) {
    return derive_layer_types(settings, error) && derive_rope(settings, error);
}

static bool read_entries(const struct model_config *config, struct layer_config *layer,
                         const json_t *settings, struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    struct compressor_config *compressor = &mixer->compressor;
    const json_t *rates = setting_get(settings, "compress_rates");
    *compressor = (struct compressor_config){mixer->head_size, VARIANTS[mixer->variant].rate,
                                             VARIANTS[mixer->variant].pooling};
    if (rates && !json_is_object(rates)) {
        return setting_refuse("compress_rates", rates, "it must be an object", error);
    }
    if (!compressor_read_stride(&compressor->stride, rates, VARIANTS[mixer->variant].type, error) ||
        !compressor_read_stride(&compressor->stride, settings, VARIANTS[mixer->variant].rate_key, error)) {
        return false;
    }
    compressor_declare(&layer->cache, compressor, &ENTRIES);
    return compressor->pooling != POOLING_OVERLAPPED || indexer_read_config(config, layer, settings, error);
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    int rank = 0;
    if (!setting_read_size(&mixer->output_groups, settings, "o_groups", MAX_HEADS, error) ||
        !setting_read_multiple(&mixer->query_heads, settings, "num_attention_heads",
                               MAX_WIDTH / MAX_ENTRY_SIZE, mixer->output_groups, error) ||
        !setting_read_multiple(&mixer->head_size, settings, "head_dim", MAX_ENTRY_SIZE, HEAD_SIZE_MULTIPLE,
                               error) ||
        !setting_read_multiple(&mixer->mla.query_rank, settings, "q_lora_rank", MAX_WIDTH, WIDTH_MULTIPLE,
                               error) ||
        !setting_read_multiple(&rank, settings, "o_lora_rank", MAX_WIDTH / mixer->output_groups,
                               HEAD_SIZE_MULTIPLE, error) ||
        !setting_read_size(&mixer->window, settings, "sliding_window", MAX_CONTEXT, error)) {
        return false;
    }
    mixer->kv_heads = 1;
    mixer->value_size = mixer->rope_size = mixer->head_size;
    mixer->output_size = mixer->output_groups * rank;
    mixer->scale = 1 / sqrtf((float)mixer->head_size);
    mixer->rope = mixer->variant == 0 ? ROPE_LOCAL : ROPE_GLOBAL;
    mixer->entry_rope = ENTRY_ROPE_TRAILING;
    layer->cache.kv[WINDOW_KV] = compressor_entries(mixer->head_size, 1, mixer->window);
    return mixer->variant == 0 || read_entries(config, layer, settings, error);
}

/* ---- The layer. ---- */

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct mixer_config *mixer = &layer->mixer;
    struct module_weights *own = weights->mixer;
    int hidden = walk->config->hidden_size;
    int rank = mixer->mla.query_rank;
    int width = mixer->query_heads * mixer->head_size;
    weight_map_linear(walk, &own[QUERY_DOWN], MODULES({"attn.wq_a", rank}), hidden, false);
    weight_map_norm(walk, &own[QUERY_NORM], "attn.q_norm", rank);
    weight_map_linear(walk, &own[QUERY_UP], MODULES({"attn.wq_b", width}), rank, false);
    weight_map_linear(walk, &own[KEY_PROJECTION], MODULES({"attn.wkv", mixer->head_size}), hidden, false);
    weight_map_norm(walk, &own[KEY_NORM], "attn.kv_norm", mixer->head_size);
    weight_map_vector(walk, &own[SINKS].bias, ROLE_BIAS, MODULES({"attn.attn_sink", mixer->query_heads}), "");
    if (mixer->compressor.size > 0) {
        compressor_map_gated(walk, own + ENTRIES.first_slot, "attn.compressor", &mixer->compressor);
    }
    indexer_map_weights(walk, weights, layer);

    int groups = mixer->output_groups;
    const struct slices each_group = {0, mixer->output_size / groups, groups, mixer->output_size / groups};
    weight_map_matrix(walk,
                      (struct weight_mapping){&own[OUTPUT_GROUPS].weight, WEIGHT_HEADS, ROLE_VALUE_HEADS,
                                              width / groups, .slices = each_group},
                      MODULES({"attn.wo_a", mixer->output_size}));
    weight_map_linear(walk, &weights->output, MODULES({"attn.wo_b", hidden}), mixer->output_size, false);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct mixer_config *mixer = &layer->config->mixer;
    int rank = mixer->mla.query_rank;
    int width = mixer->query_heads * mixer->head_size;
    struct activation **own = layer->mixer;
    const enum extent rows = EXTENT_ROWS;
    own[QUERY_LATENT] = forward_activation(setup, "query latent", rows, rank, PRECISION_F32);
    own[QUERY_NORMED] = forward_activation(setup, "query normed", rows, rank, PRECISION_OPERAND);
    own[PROJECTED_QUERIES] = forward_activation(setup, "to rope", rows, width, PRECISION_F32);
    own[QUERIES] = forward_activation(setup, "queries", rows, width, PRECISION_OPERAND);
    own[PROJECTED_KEY] = forward_activation(setup, "kv latent", rows, mixer->head_size, PRECISION_F32);
    own[KEY] = forward_activation(setup, "entry", rows, mixer->head_size, PRECISION_OPERAND);
    own[ATTENDED] = forward_activation(setup, "attended", rows, width, PRECISION_OPERAND);
    if (mixer->compressor.size > 0) {
        compressor_make_activations(setup, own + ENTRIES.first_slot, &mixer->compressor);
    }
    indexer_make_activations(setup, layer);
}

static void make_queries_and_key(const struct forward *forward, const struct forward_layer *layer,
                                 struct step *step) {
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    const struct activation *normed = forward->rows[EXTENT_ROWS].normed;
    float epsilon = forward->config->norm_epsilon;
    forward_linear(forward, step, own[QUERY_LATENT], normed, &weights[QUERY_DOWN], EPILOGUE_STORE);
    forward->ops->norm(step, own[QUERY_NORMED], own[QUERY_LATENT],
                       &(struct norm){weights[QUERY_NORM].weight, NULL, epsilon});
    forward_linear(forward, step, own[PROJECTED_QUERIES], own[QUERY_NORMED], &weights[QUERY_UP],
                   EPILOGUE_STORE);
    struct rope_heads_args rope =
        compressor_rope(forward, layer, own[PROJECTED_QUERIES], layer->config->mixer.head_size);
    rope.epsilon = epsilon;
    forward->ops->rope_heads(step, own[QUERIES], &rope);

    forward_linear(forward, step, own[PROJECTED_KEY], normed, &weights[KEY_PROJECTION], EPILOGUE_STORE);
    rope.in = own[PROJECTED_KEY];
    rope.scale = weights[KEY_NORM].weight;
    rope.pool = forward->pool;
    rope.layer = layer->kv[WINDOW_KV];
    forward->ops->rope_heads(step, own[KEY], &rope);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    bool has_entries = mixer->compressor.size > 0;
    make_queries_and_key(forward, layer, step);
    if (has_entries) {
        compressor_run(forward, layer, step, &mixer->compressor, &ENTRIES);
    }
    const struct attend_sparse_args attention = {
        .queries = own[QUERIES],
        .pool = forward->pool,
        .layer = has_entries ? layer->kv[ENTRIES.kv] : NO_LAYER,
        .chosen = indexer_run(forward, layer, step, own[QUERY_NORMED]),
        .run = 1,
        .window_layer = layer->kv[WINDOW_KV],
        .window = mixer->window,
        .sinks = weights[SINKS].bias,
        .scale = mixer->scale,
    };
    forward->ops->attend_sparse(step, own[ATTENDED], &attention);

    struct rope_heads_args back = compressor_rope(forward, layer, own[ATTENDED], mixer->head_size);
    back.inverse = true;
    struct activation *turned_back = own[QUERIES];
    forward->ops->rope_heads(step, turned_back, &back);
    forward_linear(forward, step, layer->mixed, turned_back, &weights[OUTPUT_GROUPS], EPILOGUE_STORE);
}

const struct sublayer COMPRESSED_MIXER = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .maps_output = true,
};
