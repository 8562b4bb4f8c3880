#include <assert.h>

#include "base/memory.h"
#include "model/families/family.h"
#include "model/forward.h"

/* None is made where the width is 0. */
struct wanted {
    struct activation **destination;
    int width;
    enum precision precision;
};

static bool make_all(struct forward *forward, struct backend *backend, enum extent extent,
                     const struct wanted *list, size_t count, struct error *error) {
    for (const struct wanted *wanted = list; wanted < list + count; wanted++) {
        if (wanted->width == 0) {
            continue;
        }
        *wanted->destination =
            backend->ops->new_activation(backend, extent, wanted->width, wanted->precision, error);
        if (!*wanted->destination) {
            return false;
        }
        assert(forward->shape_count < MOST_ACTIVATIONS);
        forward->shapes[forward->shape_count++] =
            (struct activation_shape){*wanted->destination, extent, wanted->width, wanted->precision};
    }
    return true;
}

static bool has_dense_layer(const struct model_config *config) {
    for (int layer = 0; layer < config->layers; layer++) {
        if (!config->layer_kinds[layer].moe) {
            return true;
        }
    }
    return false;
}

static bool make_row_state(struct forward *forward, struct backend *backend, enum extent extent,
                           struct error *error) {
    const struct model_config *config = forward->config;
    struct row_state *rows = extent == EXTENT_ROWS ? &forward->all_rows : &forward->output_rows;
    bool has_branch = config->family->names->after_mlp_norm || forward->weights->embedding_deltas.count > 0;
    const struct wanted list[] = {
        {&rows->residual, config->hidden_size, PRECISION_F32},
        {&rows->attended, model_config_attended_size(config), PRECISION_OPERAND},
        {&rows->normed, config->hidden_size, PRECISION_OPERAND},
        {&rows->branch, has_branch ? config->hidden_size : 0, PRECISION_F32},
        {&rows->activated, has_dense_layer(config) ? config->intermediate_size : 0, PRECISION_OPERAND},
        {&rows->shared, config->shared_expert_size, PRECISION_OPERAND},
        {&rows->scores, config->gating.experts, PRECISION_F32},
    };
    return make_all(forward, backend, extent, list, COUNT_OF(list), error);
}

static bool make_attention_state(struct forward *forward, struct backend *backend, struct error *error) {
    const struct model_config *config = forward->config;
    const struct mla_sizes *sizes = &config->mla;
    struct mla_state *mla = &forward->mla;
    int heads = config->query_heads;
    const struct wanted list[] = {
        {&forward->rope_table[ROPE_GLOBAL], 2 * config->ropes[ROPE_GLOBAL].count, PRECISION_F32},
        {&forward->rope_table[ROPE_LOCAL], 2 * config->ropes[ROPE_LOCAL].count, PRECISION_F32},
        {&forward->qkv, sizes->rank > 0 ? 0 : (heads + 2 * config->kv_heads) * config->head_size,
         PRECISION_EITHER},
        {&forward->queries, heads * config->head_size, PRECISION_OPERAND},
        {&mla->query_down, sizes->query_rank, PRECISION_F32},
        {&mla->query_normed, sizes->query_rank, PRECISION_OPERAND},
        {&mla->plain_queries, heads * sizes->plain, PRECISION_OPERAND},
        {&mla->rope_queries, heads * sizes->rope, PRECISION_F32},
        {&mla->absorbed, heads * sizes->rank, PRECISION_F32},
        {&mla->compressed, sizes->rank + sizes->rope, PRECISION_F32},
        {&mla->attended, heads * sizes->rank, PRECISION_OPERAND},
    };
    return make_all(forward, backend, EXTENT_ROWS, list, COUNT_OF(list), error);
}

static bool make_experts(struct forward *forward, struct backend *backend, struct host_experts *host,
                         struct error *error) {
    const struct model_config *config = forward->config;
    for (int i = 0; i < config->layers; i++) {
        if (!config->layer_kinds[i].moe) {
            continue;
        }
        const struct layer *layer = &forward->weights->layers[i];
        const struct expert_weights weights = {config->gating, layer->choice_bias, layer->expert_ups,
                                               layer->expert_downs};
        forward->routed[i] = (struct host_layer){host, backend->ops->new_experts(backend, &weights, error)};
        if (!forward->routed[i].experts) {
            return false;
        }
    }
    return true;
}

bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct host_experts *host, struct error *error) {
    *forward = (struct forward){.ops = backend->ops, .config = config, .weights = weights};
    const struct wanted logits = {&forward->logits, weights->head_outputs, PRECISION_F32};
    /* Experts come first: a new activation makes a GPU prepare every other matrix that could fill it. */
    return make_experts(forward, host ? host_experts_backend(host) : backend, host, error) &&
           make_attention_state(forward, backend, error) &&
           make_row_state(forward, backend, EXTENT_ROWS, error) &&
           make_row_state(forward, backend, EXTENT_OUTPUTS, error) &&
           make_all(forward, backend, EXTENT_OUTPUTS, &logits, 1, error);
}

const struct activation_shape *forward_shape_of(const struct forward *forward,
                                                const struct activation *activation) {
    const struct activation_shape *shape = forward->shapes;
    while (shape->activation != activation) {
        shape++;
        assert(shape < forward->shapes + forward->shape_count);
    }
    return shape;
}
