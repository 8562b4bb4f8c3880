/* Three designs:
 *
 *     MLA (DeepSeek V3.2, GLM-5)   a key for each position. A layer may take the choice of the one before
 *     GQA (Qwen4)                  a key for each run of positions, their mean. It chooses whole runs
 *     compressed (DeepSeek V4)     a key for each of the mixer's entries, pooled as those are
 */
#include "model/layers/indexer.h"

#include "base/memory.h"
#include "model/layers/compressor.h"

enum weight_slot {
    QUERY_PROJECTION = INDEXER_FIRST_SLOT + COMPRESSOR_SLOTS,
    QUERY_NORM,
    HEAD_PROJECTION
};

enum activation_slot {
    PROJECTED = INDEXER_FIRST_SLOT + COMPRESSOR_SLOTS,
    QUERIES,
    HEAD_WEIGHTS,
    CHOSEN
};

static const struct compressor_place KEYS = {.first_slot = INDEXER_FIRST_SLOT, .kv = 1, .state = 0};

/* GLM-5 says which layers share by a list, a text of letters, or a period. */
static bool read_sharing(bool *shares, const struct model_config *config, int layer, const json_t *settings,
                         struct error *error) {
    const char *key = setting_get(settings, "indexer_types") ? "indexer_types" : "index_topk_pattern";
    const json_t *list = setting_get(settings, key);
    if (!list) {
        int period = 1;
        int offset = 0;
        bool valid = setting_read_count(&period, settings, "index_topk_freq", INT32_MAX, error) &&
                     setting_read_count(&offset, settings, "index_skip_topk_offset", INT32_MAX, error);
        *shares = MAX(layer - offset + 1, 0) % MAX(period, 1) != 0;
        return valid;
    }
    const char *letters = json_string_value(list);
    if ((letters ? json_string_length(list) : json_array_size(list)) < (size_t)config->layer_count) {
        return error_set(error, ERROR_SETUP, "%s must list each of the %d layers", key, config->layer_count);
    }
    const json_t *name = letters ? list : json_array_get(list, layer);
    *shares = letters ? letters[layer] == 'S' : setting_is_text(name, "shared");
    return *shares || (letters ? letters[layer] == 'F' : setting_is_text(name, "full")) ||
           setting_refuse(key, name, "use a model whose indexers are full or shared", error);
}

static bool read_heads(struct indexer_config *indexer, const json_t *settings, const char *heads,
                       const char *size, struct error *error) {
    return setting_read_size(&indexer->heads, settings, heads, MAX_INDEX_HEADS, error) &&
           setting_read_multiple(&indexer->keys.size, settings, size, MAX_INDEX_SIZE, HEAD_SIZE_MULTIPLE,
                                 error);
}

static bool read_qwen(struct indexer_config *indexer, const json_t *settings, struct error *error) {
    int budget = 0;
    if (!read_heads(indexer, settings, "indexer_n_heads", "indexer_head_dim", error) ||
        !compressor_read_stride(&indexer->keys.stride, settings, "indexer_compress_ratio", error) ||
        !setting_read_multiple(&budget, settings, "indexer_budget", MAX_CHOSEN * indexer->keys.stride,
                               indexer->keys.stride, error)) {
        return false;
    }
    indexer->chosen = budget / indexer->keys.stride;
    return true;
}

static bool read_deepseek(const struct model_config *config, struct layer_config *layer,
                          const json_t *settings, struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    struct indexer_config *indexer = &mixer->indexer;
    int index = (int)(layer - config->layers);
    bool shares = false;
    bool interleaves = false;
    if (!read_heads(indexer, settings, "index_n_heads", "index_head_dim", error) ||
        !setting_read_size(&indexer->chosen, settings, "index_topk", MAX_CHOSEN, error) ||
        !setting_read_flag(&interleaves, settings, "indexer_rope_interleave", error) ||
        !read_sharing(&shares, config, index, settings, error)) {
        return false;
    }
    indexer->is_shared = shares;
    indexer->keys.stride = MAX(mixer->compressor.stride, 1);
    indexer->keys.pooling = mixer->compressor.pooling;
    mixer->entry_rope = interleaves ? ENTRY_ROPE_INTERLEAVED : mixer->entry_rope;
    if (mixer->mla.query_rank == 0) {
        return error_set(error, ERROR_SETUP, "q_lora_rank is missing, which an indexer needs");
    }
    return !shares || index > 0 ||
           error_set(error, ERROR_SETUP, "the first layer has no indexer before it to share");
}

bool indexer_read_config(const struct model_config *config, struct layer_config *layer,
                         const json_t *settings, struct error *error) {
    struct indexer_config *indexer = &layer->mixer.indexer;
    bool is_qwen = layer->mixer.kind == MIXER_GQA;
    if (!json_object_get(settings, is_qwen ? "indexer_n_heads" : "index_n_heads")) {
        return true;
    }
    if (!(is_qwen ? read_qwen(indexer, settings, error) : read_deepseek(config, layer, settings, error))) {
        return false;
    }
    if (!indexer->is_shared) {
        compressor_declare(&layer->cache, &indexer->keys, &KEYS);
    }
    return true;
}

bool indexer_check_rope(const struct model_config *config, struct error *error) {
    for (const struct layer_config *layer = config->layers; layer < config->layers + config->layer_count;
         layer++) {
        int size = layer->mixer.indexer.keys.size;
        int rotated = 2 * config->ropes[layer->mixer.rope].count;
        if (size > 0 && rotated > size) {
            return error_set(error, ERROR_SETUP, "RoPE rotates %d elements, but the indexer's heads have %d",
                             rotated, size);
        }
    }
    return true;
}

void indexer_isolate(struct layer_config *layer, int most_chosen) {
    struct indexer_config *indexer = &layer->mixer.indexer;
    indexer->chosen = MIN(indexer->chosen, most_chosen);
    if (indexer->is_shared) {
        indexer->is_shared = false;
        compressor_declare(&layer->cache, &indexer->keys, &KEYS);
    }
}

static bool chooses(const struct indexer_config *indexer) {
    return indexer->heads > 0 && !indexer->is_shared;
}

static void map_qwen(struct weight_walk *walk, struct module_weights *own,
                     const struct indexer_config *indexer) {
    int hidden = walk->config->hidden_size;
    int size = indexer->keys.size;
    int queries = indexer->heads * size;
    struct module_weights *keys = own + KEYS.first_slot;
    const struct module_name *both = MODULES({"self_attn.indexer.index_qk_proj", queries + size});
    weight_map_matrix(walk,
                      (struct weight_mapping){&own[QUERY_PROJECTION].weight, WEIGHT_MATRIX, ROLE_LINEAR,
                                              hidden, .slices = {.rows = queries, .count = 1}},
                      both);
    weight_map_matrix(walk,
                      (struct weight_mapping){&keys[COMPRESSOR_PROJECTION].weight, WEIGHT_MATRIX, ROLE_LINEAR,
                                              hidden, .slices = {queries, size, .count = 1}},
                      both);
    weight_map_norm(walk, &own[QUERY_NORM], "self_attn.indexer.q_layernorm", size);
    weight_map_norm(walk, &keys[COMPRESSOR_NORM], "self_attn.indexer.k_layernorm", size);
}

static void map_deepseek(struct weight_walk *walk, struct module_weights *own,
                         const struct mixer_config *mixer) {
    const struct indexer_config *indexer = &mixer->indexer;
    bool is_mla = mixer->kind == MIXER_MLA;
    int hidden = walk->config->hidden_size;
    int size = indexer->keys.size;
    struct module_weights *keys = own + KEYS.first_slot;
    weight_map_linear(
        walk, &own[QUERY_PROJECTION],
        MODULES({is_mla ? "self_attn.indexer.wq_b" : "attn.indexer.wq_b", indexer->heads * size}),
        mixer->mla.query_rank, false);
    weight_map_matrix(
        walk, (struct weight_mapping){&own[HEAD_PROJECTION].weight, WEIGHT_MATRIX, ROLE_ROUTER, hidden},
        MODULES({is_mla ? "self_attn.indexer.weights_proj" : "attn.indexer.weights_proj", indexer->heads}));
    if (!is_mla) {
        compressor_map_gated(walk, keys, "attn.indexer.compressor", &indexer->keys);
        return;
    }
    const struct module_name *norm = MODULES({"self_attn.indexer.k_norm", size});
    weight_map_linear(walk, &keys[COMPRESSOR_PROJECTION], MODULES({"self_attn.indexer.wk", size}), hidden,
                      false);
    weight_map_vector(walk, &keys[COMPRESSOR_NORM].weight, ROLE_NORM_SCALE, norm, ".weight");
    weight_map_vector(walk, &keys[COMPRESSOR_NORM].bias, ROLE_BIAS, norm, ".bias");
}

void indexer_map_weights(struct weight_walk *walk, struct layer_weights *weights,
                         const struct layer_config *layer) {
    if (!chooses(&layer->mixer.indexer)) {
        return;
    }
    if (layer->mixer.kind == MIXER_GQA) {
        map_qwen(walk, weights->mixer, &layer->mixer.indexer);
    } else {
        map_deepseek(walk, weights->mixer, &layer->mixer);
    }
}

/* All layers have one activation for the choice, so a shared indexer finds the latest there. */
void indexer_make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct indexer_config *indexer = &layer->config->mixer.indexer;
    struct activation **own = layer->mixer;
    own[CHOSEN] = forward_activation(setup, "chosen", EXTENT_ROWS, indexer->chosen, PRECISION_F32);
    if (!chooses(indexer)) {
        return;
    }
    int width = indexer->heads * indexer->keys.size;
    int weights = layer->weights->mixer[HEAD_PROJECTION].weight ? indexer->heads : 0;
    compressor_make_activations(setup, own + KEYS.first_slot, &indexer->keys);
    own[PROJECTED] = forward_activation(setup, "index projected", EXTENT_ROWS, width, PRECISION_F32);
    own[QUERIES] = forward_activation(setup, "index queries", EXTENT_ROWS, width, PRECISION_OPERAND);
    own[HEAD_WEIGHTS] = forward_activation(setup, "index weights", EXTENT_ROWS, weights, PRECISION_F32);
}

/* The models scale their scores by constants, which changes no choice. */
const struct activation *indexer_run(const struct forward *forward, const struct forward_layer *layer,
                                     struct step *step, const struct activation *query_input) {
    const struct indexer_config *indexer = &layer->config->mixer.indexer;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    if (!chooses(indexer)) {
        return own[CHOSEN];
    }
    compressor_run(forward, layer, step, &indexer->keys, &KEYS);
    forward_linear(forward, step, own[PROJECTED], query_input, &weights[QUERY_PROJECTION], EPILOGUE_STORE);
    struct rope_heads_args rope = compressor_rope(forward, layer, own[PROJECTED], indexer->keys.size);
    rope.scale = weights[QUERY_NORM].weight;
    rope.epsilon = rope.scale ? forward->config->norm_epsilon : 0;
    forward->ops->rope_heads(step, own[QUERIES], &rope);
    if (own[HEAD_WEIGHTS]) {
        forward_linear(forward, step, own[HEAD_WEIGHTS], forward->rows[EXTENT_ROWS].normed,
                       &weights[HEAD_PROJECTION], EPILOGUE_STORE);
    }
    forward->ops->choose_entries(step, own[CHOSEN],
                                 &(struct choose_entries_args){.queries = own[QUERIES],
                                                               .weights = own[HEAD_WEIGHTS],
                                                               .pool = forward->pool,
                                                               .layer = layer->kv[KEYS.kv]});
    return own[CHOSEN];
}

void indexer_attend(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    struct activation *out, const struct activation *queries,
                    const struct activation *query_input) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct attend_sparse_args attention = {
        .queries = queries,
        .pool = forward->pool,
        .layer = layer->kv[0],
        .chosen = indexer_run(forward, layer, step, query_input),
        .run = mixer->indexer.keys.stride,
        .scale = mixer->scale,
    };
    forward->ops->attend_sparse(step, out, &attention);
}
