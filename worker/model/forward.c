#include "model/forward.h"

#include <math.h>

#include "base/memory.h"

bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct error *error) {
    *forward = (struct forward){.ops = backend->ops, .config = config, .weights = weights};
    int query_width = config->query_heads * config->head_size;
    int key_width = config->kv_heads * config->head_size;
    const struct {
        struct activation **destination;
        enum extent extent;
        int width;
        enum precision precision;
    } activations[] = {
        {&forward->angles, EXTENT_ROWS, config->head_size, PRECISION_F32},
        {&forward->qkv, EXTENT_ROWS, query_width + 2 * key_width, PRECISION_F32},
        {&forward->queries, EXTENT_ROWS, query_width, PRECISION_OPERAND},
        {&forward->all_rows.residual, EXTENT_ROWS, config->hidden_size, PRECISION_F32},
        {&forward->all_rows.attended, EXTENT_ROWS, query_width, PRECISION_OPERAND},
        {&forward->all_rows.normed, EXTENT_ROWS, config->hidden_size, PRECISION_OPERAND},
        {&forward->all_rows.activated, EXTENT_ROWS, config->intermediate_size, PRECISION_OPERAND},
        {&forward->output_rows.residual, EXTENT_OUTPUTS, config->hidden_size, PRECISION_F32},
        {&forward->output_rows.attended, EXTENT_OUTPUTS, query_width, PRECISION_OPERAND},
        {&forward->output_rows.normed, EXTENT_OUTPUTS, config->hidden_size, PRECISION_OPERAND},
        {&forward->output_rows.activated, EXTENT_OUTPUTS, config->intermediate_size, PRECISION_OPERAND},
        {&forward->logits, EXTENT_OUTPUTS, config->vocabulary_size, PRECISION_F32},
    };
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        *activations[i].destination = backend->ops->new_activation(
            backend, activations[i].extent, activations[i].width, activations[i].precision, error);
        if (!*activations[i].destination) {
            return false;
        }
    }
    return true;
}

static void normalize(const struct forward *forward, struct step *step, const struct row_state *rows,
                      const struct weight *scale) {
    forward->ops->norm(step, rows->normed, rows->residual,
                       &(struct norm){scale, NULL, forward->config->norm_epsilon});
}

static void attend(const struct forward *forward, struct step *step, int layer) {
    const struct backend_ops *ops = forward->ops;
    struct weight *const *weights = forward->weights->layers[layer].weights;
    const struct row_state *rows = &forward->all_rows;
    float scale = 1 / sqrtf((float)forward->config->head_size);

    normalize(forward, step, rows, weights[LAYER_ATTENTION_NORM]);
    ops->matmul(step, forward->qkv, rows->normed, weights[LAYER_QKV], weights[LAYER_QKV_BIAS],
                EPILOGUE_STORE);
    ops->rotate_and_store(step, forward->queries, forward->pool, layer, forward->qkv,
                          &(struct rotation){.angles = forward->angles});
    ops->attend(step, rows->attended, forward->queries, forward->pool, layer, scale, 0);
}

static void finish_layer(const struct forward *forward, struct step *step, int layer,
                         const struct row_state *rows) {
    const struct backend_ops *ops = forward->ops;
    struct weight *const *weights = forward->weights->layers[layer].weights;

    ops->matmul(step, rows->residual, rows->attended, weights[LAYER_OUTPUT], weights[LAYER_OUTPUT_BIAS],
                EPILOGUE_ADD);
    normalize(forward, step, rows, weights[LAYER_MLP_NORM]);
    ops->matmul(step, rows->activated, rows->normed, weights[LAYER_GATE_UP], NULL, EPILOGUE_SILU_GATE);
    ops->matmul(step, rows->residual, rows->activated, weights[LAYER_DOWN], NULL, EPILOGUE_ADD);
}

void forward_run(void *context, struct step *step) {
    const struct forward *forward = context;
    const struct backend_ops *ops = forward->ops;
    const struct row_state *all = &forward->all_rows;
    const struct row_state *outputs = &forward->output_rows;
    int last_layer = forward->config->layers - 1;

    ops->embed(step, all->residual, &(struct embedding){forward->weights->embeddings, 1});
    ops->angles(step, forward->angles, forward->weights->frequencies, 1);
    for (int layer = 0; layer < last_layer; layer++) {
        attend(forward, step, layer);
        finish_layer(forward, step, layer, all);
    }

    /* Once the last keys and values are stored, nothing depends on the rows that need no logits. */
    attend(forward, step, last_layer);
    ops->gather(step, outputs->residual, all->residual);
    ops->gather(step, outputs->attended, all->attended);
    finish_layer(forward, step, last_layer, outputs);
    normalize(forward, step, outputs, forward->weights->final_norm);
    ops->matmul(step, forward->logits, outputs->normed, forward->weights->head, NULL, EPILOGUE_STORE);
}
