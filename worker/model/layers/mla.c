/* Multi-head latent attention (MLA), in its absorbed form. Keys and values are never expanded: the pool holds
 * their latent, a query is projected into the latent space, and its result back out. */
#include <math.h>

#include "model/layers/indexer.h"

enum {
    MAX_MLA_HEAD_SIZE = 576
};

/* The norms in here do not follow rms_norm_eps. */
static const float NORM_EPSILON = 1e-6F;

enum weight_slot {
    QUERY_DOWN,
    QUERY_NORM,
    QUERY_NOPE,
    QUERY_ROPE,
    KV_DOWN,
    KV_NORM,
    KEY_HEADS,   /* each from a query's part without RoPE to the latent space */
    VALUE_HEADS, /* each from the latent space to a value */
};

enum activation_slot {
    QUERY_LATENT,
    QUERY_NORMED,
    NOPE_QUERIES,
    ROPE_QUERIES,
    ABSORBED,
    KV_LATENT,
    QUERIES,
    ATTENDED,
};

static bool read_head_part(int *out, const json_t *settings, const char *key, int limit,
                           struct error *error) {
    return setting_read_multiple(out, settings, key, limit, HEAD_SIZE_MULTIPLE, error);
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    struct mixer_config *mixer = &layer->mixer;
    struct mla_sizes *mla = &mixer->mla;
    if (mixer->window > 0) {
        return error_set(error, ERROR_SETUP, "MLA with a sliding window is not supported");
    }
    if (!setting_read_size(&mixer->query_heads, settings, "num_attention_heads", MAX_HEADS, error) ||
        !read_head_part(&mixer->rope_size, settings, "qk_rope_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mla->nope_size, settings, "qk_nope_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mixer->value_size, settings, "v_head_dim", MAX_HEAD_SIZE, error) ||
        !read_head_part(&mla->kv_rank, settings, "kv_lora_rank", MAX_MLA_HEAD_SIZE - mixer->rope_size,
                        error)) {
        return false;
    }
    mixer->kv_heads = 1;
    mixer->head_size = mla->kv_rank + mixer->rope_size;
    layer->cache.kv[0] = mixer_kv_need(mixer);
    mixer->scale = 1 / sqrtf((float)(mla->nope_size + mixer->rope_size));
    return (!setting_get(settings, "q_lora_rank") ||
            setting_read_multiple(&mla->query_rank, settings, "q_lora_rank", MAX_WIDTH, WIDTH_MULTIPLE,
                                  error)) &&
           indexer_read_config(config, layer, settings, error);
}

/* Two weights from a module whose every head has `first_rows` for the one and then `second_rows`. */
static void map_split_heads(struct weight_walk *walk, const char *name, int heads,
                            struct weight_mapping first, int first_rows, struct weight_mapping second,
                            int second_rows) {
    int stride = first_rows + second_rows;
    first.slices = (struct slices){0, first_rows, heads, stride};
    second.slices = (struct slices){first_rows, second_rows, heads, stride};
    weight_map_matrix(walk, first, MODULES({name, heads * stride}));
    weight_map_matrix(walk, second, MODULES({name, heads * stride}));
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    const struct mixer_config *mixer = &layer->mixer;
    const struct mla_sizes *mla = &mixer->mla;
    struct module_weights *own = weights->mixer;
    int hidden = walk->config->hidden_size;
    bool has_bias = walk->config->attention_bias;
    int inputs = mla->query_rank > 0 ? mla->query_rank : hidden;
    if (mla->query_rank > 0) {
        weight_map_linear(walk, &own[QUERY_DOWN], MODULES({"self_attn.q_a_proj", inputs}), hidden, has_bias);
        weight_map_norm(walk, &own[QUERY_NORM], "self_attn.q_a_layernorm", inputs);
    }
    const struct weight_mapping nope = {&own[QUERY_NOPE].weight, WEIGHT_MATRIX, ROLE_LINEAR, inputs};
    const struct weight_mapping rope = {&own[QUERY_ROPE].weight, WEIGHT_MATRIX, ROLE_LINEAR, inputs};
    map_split_heads(walk, mla->query_rank > 0 ? "self_attn.q_b_proj" : "self_attn.q_proj", mixer->query_heads,
                    nope, mla->nope_size, rope, mixer->rope_size);

    weight_map_linear(walk, &own[KV_DOWN], MODULES({"self_attn.kv_a_proj_with_mqa", mixer->head_size}),
                      hidden, has_bias);
    weight_map_norm(walk, &own[KV_NORM], "self_attn.kv_a_layernorm", mla->kv_rank);
    const struct weight_mapping keys = {&own[KEY_HEADS].weight, WEIGHT_HEADS, ROLE_KEY_HEADS, mla->kv_rank};
    const struct weight_mapping values = {&own[VALUE_HEADS].weight, WEIGHT_HEADS, ROLE_VALUE_HEADS,
                                          mla->kv_rank};
    map_split_heads(walk, "self_attn.kv_b_proj", mixer->query_heads, keys, mla->nope_size, values,
                    mixer->value_size);
    indexer_map_weights(walk, weights, layer);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct mla_sizes *mla = &mixer->mla;
    int heads = mixer->query_heads;
    struct activation **own = layer->mixer;
    const enum extent rows = EXTENT_ROWS;
    own[QUERY_LATENT] = forward_activation(setup, "query latent", rows, mla->query_rank, PRECISION_F32);
    own[QUERY_NORMED] = forward_activation(setup, "query normed", rows, mla->query_rank, PRECISION_OPERAND);
    own[NOPE_QUERIES] = forward_activation(setup, "nope", rows, heads * mla->nope_size, PRECISION_OPERAND);
    own[ROPE_QUERIES] = forward_activation(setup, "to rope", rows, heads * mixer->rope_size, PRECISION_F32);
    own[ABSORBED] = forward_activation(setup, "absorbed", rows, heads * mla->kv_rank, PRECISION_F32);
    own[KV_LATENT] = forward_activation(setup, "kv latent", rows, mixer->head_size, PRECISION_F32);
    own[QUERIES] = forward_activation(setup, "queries", rows, heads * mixer->head_size, PRECISION_OPERAND);
    own[ATTENDED] = forward_activation(setup, "attended", rows, heads * mla->kv_rank, PRECISION_OPERAND);
    indexer_make_activations(setup, layer);
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct backend_ops *ops = forward->ops;
    const struct mixer_config *mixer = &layer->config->mixer;
    const struct module_weights *weights = layer->weights->mixer;
    struct activation *const *own = layer->mixer;
    const struct activation *normed = forward->rows[EXTENT_ROWS].normed;
    const struct activation *query_input = normed;
    if (mixer->mla.query_rank > 0) {
        forward_linear(forward, step, own[QUERY_LATENT], normed, &weights[QUERY_DOWN], EPILOGUE_STORE);
        ops->norm(step, own[QUERY_NORMED], own[QUERY_LATENT],
                  &(struct norm){weights[QUERY_NORM].weight, NULL, NORM_EPSILON});
        query_input = own[QUERY_NORMED];
    }
    forward_linear(forward, step, own[NOPE_QUERIES], query_input, &weights[QUERY_NOPE], EPILOGUE_STORE);
    forward_linear(forward, step, own[ROPE_QUERIES], query_input, &weights[QUERY_ROPE], EPILOGUE_STORE);
    forward_linear(forward, step, own[ABSORBED], own[NOPE_QUERIES], &weights[KEY_HEADS], EPILOGUE_STORE);
    forward_linear(forward, step, own[KV_LATENT], normed, &weights[KV_DOWN], EPILOGUE_STORE);

    const struct mla mla = {
        .absorbed = own[ABSORBED],
        .rope_queries = own[ROPE_QUERIES],
        .compressed = own[KV_LATENT],
        .norm = {weights[KV_NORM].weight, NULL, NORM_EPSILON},
        .rope_table = forward->rope_tables[mixer->rope],
        .query_scaling = forward->config->query_scaling,
    };
    ops->mla_store_kv(step, own[QUERIES], forward->pool, layer->kv[0], &mla);
    if (mixer->indexer.heads > 0) {
        indexer_attend(forward, layer, step, own[ATTENDED], own[QUERIES], query_input);
    } else {
        ops->attend(step, own[ATTENDED], own[QUERIES], forward->pool, layer->kv[0], mixer->scale, 0, NULL);
    }
    forward_linear(forward, step, layer->mixed, own[ATTENDED], &weights[VALUE_HEADS], EPILOGUE_STORE);
}

const struct sublayer MLA_MIXER = {read_config, map_weights, make_activations, run};
