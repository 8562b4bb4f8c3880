#include "model/forward.h"

#include <math.h>

#include "model/families/family.h"

/* The norms inside latent attention do not follow rms_norm_eps. */
static const float MLA_EPSILON = 1e-6F;

static struct norm norm_of(const struct forward *forward, const struct module_weights *weights) {
    return (struct norm){weights->weight, weights->bias, forward->config->norm_epsilon};
}

static void normalize(const struct forward *forward, struct step *step, struct activation *out,
                      const struct activation *in, const struct module_weights *weights) {
    const struct norm norm = norm_of(forward, weights);
    forward->ops->norm(step, out, in, &norm);
}

static void multiply(const struct forward *forward, struct step *step, struct activation *out,
                     const struct activation *in, const struct module_weights *weights,
                     enum epilogue epilogue) {
    forward->ops->matmul(step, out, in, weights->weight, weights->bias, epilogue);
}

static void attend_gqa(const struct forward *forward, struct step *step, int index) {
    const struct model_config *config = forward->config;
    const struct layer *layer = &forward->weights->layers[index];
    bool sliding = config->layer_kinds[index].sliding;
    bool local = sliding && forward->rope_table[ROPE_LOCAL];
    const struct rope_args rope_args = {norm_of(forward, &layer->query_norm),
                                        norm_of(forward, &layer->key_norm),
                                        forward->rope_table[local ? ROPE_LOCAL : ROPE_GLOBAL]};
    int window = sliding && config->window < config->context_length ? config->window : 0;

    multiply(forward, step, forward->qkv, forward->all_rows.normed, &layer->qkv, EPILOGUE_STORE);
    forward->ops->rope_store_kv(step, forward->queries, forward->pool, index, forward->qkv, &rope_args);
    forward->ops->attend(step, forward->all_rows.attended, forward->queries, forward->pool, index,
                         config->attention_scale, window);
}

static void make_mla_queries(const struct forward *forward, struct step *step,
                             const struct mla_weights *weights) {
    const struct backend_ops *ops = forward->ops;
    const struct mla_state *state = &forward->mla;
    const struct activation *in = forward->all_rows.normed;
    if (weights->query_down.weight) {
        multiply(forward, step, state->query_down, in, &weights->query_down, EPILOGUE_STORE);
        ops->norm(step, state->query_normed, state->query_down,
                  &(struct norm){weights->query_norm.weight, NULL, MLA_EPSILON});
        in = state->query_normed;
    }
    ops->matmul(step, state->plain_queries, in, weights->plain_queries, NULL, EPILOGUE_STORE);
    ops->matmul(step, state->rope_queries, in, weights->rope_queries, NULL, EPILOGUE_STORE);
    ops->matmul(step, state->absorbed, state->plain_queries, weights->key_heads, NULL, EPILOGUE_STORE);
}

static void attend_mla(const struct forward *forward, struct step *step, int index) {
    const struct backend_ops *ops = forward->ops;
    const struct mla_weights *weights = &forward->weights->layers[index].mla;
    const struct mla_state *state = &forward->mla;
    const struct mla mla = {state->absorbed,
                            state->rope_queries,
                            state->compressed,
                            {weights->norm.weight, NULL, MLA_EPSILON},
                            forward->rope_table[ROPE_GLOBAL]};

    make_mla_queries(forward, step, weights);
    multiply(forward, step, state->compressed, forward->all_rows.normed, &weights->compress, EPILOGUE_STORE);
    ops->mla_store_kv(step, forward->queries, forward->pool, index, &mla);
    ops->attend(step, state->attended, forward->queries, forward->pool, index,
                forward->config->attention_scale, 0);
    ops->matmul(step, forward->all_rows.attended, state->attended, weights->value_heads, NULL,
                EPILOGUE_STORE);
}

static void attend(const struct forward *forward, struct step *step, int index) {
    const struct row_state *rows = &forward->all_rows;
    normalize(forward, step, rows->normed, rows->residual, &forward->weights->layers[index].attention_norm);
    (forward->config->mla.rank > 0 ? attend_mla : attend_gqa)(forward, step, index);
}

/* Adds a product to the residual, through `norm` if the layer has it. */
static void add_branch(const struct forward *forward, struct step *step, const struct row_state *rows,
                       const struct activation *in, const struct module_weights *linear,
                       const struct module_weights *norm) {
    if (norm->weight) {
        multiply(forward, step, rows->branch, in, linear, EPILOGUE_STORE);
        normalize(forward, step, rows->residual, rows->branch, norm);
    } else {
        multiply(forward, step, rows->residual, in, linear, EPILOGUE_ADD);
    }
}

static void route(struct forward *forward, struct step *step, int index, const struct row_state *rows) {
    const struct backend_ops *ops = forward->ops;
    struct host_layer *routed = &forward->routed[index];
    ops->matmul(step, rows->scores, rows->normed, forward->weights->layers[index].router, NULL,
                EPILOGUE_STORE);
    if (routed->host) {
        ops->add_from_host(step, rows->residual, rows->normed, rows->scores, host_experts_run, routed);
    } else {
        ops->moe(step, rows->residual, rows->normed, rows->scores, routed->experts);
    }
}

static void finish_layer(struct forward *forward, struct step *step, int index,
                         const struct row_state *rows) {
    const struct layer *layer = &forward->weights->layers[index];
    add_branch(forward, step, rows, rows->attended, &layer->output, &layer->after_attention_norm);
    normalize(forward, step, rows->normed, rows->residual, &layer->mlp_norm);
    if (layer->up.weight) {
        struct activation *activated = layer->router ? rows->shared : rows->activated;
        multiply(forward, step, activated, rows->normed, &layer->up, forward->config->family->activation);
        add_branch(forward, step, rows, activated, &layer->down, &layer->after_mlp_norm);
    }
    if (layer->router) {
        route(forward, step, index, rows);
    }
}

static void add_embedding_delta(const struct forward *forward, struct step *step,
                                const struct embedding_delta *change, float scale) {
    const struct backend_ops *ops = forward->ops;
    const struct row_state *rows = &forward->all_rows;
    ops->embed(step, rows->branch, &(struct embedding){change->table, scale});
    ops->norm(step, rows->normed, rows->branch, &(struct norm){change->scale, NULL, EMBEDDING_DELTA_EPSILON});
    ops->matmul(step, rows->residual, rows->normed, change->mask, NULL, EPILOGUE_ADD);
}

static void begin(const struct forward *forward, struct step *step) {
    const struct model_config *config = forward->config;
    const struct weights *weights = forward->weights;
    float scale = config->family->scales_embeddings ? sqrtf((float)config->hidden_size) : 1;
    forward->ops->embed(step, forward->all_rows.residual,
                        &(struct embedding){weights->embeddings, scale, weights->positions});
    for (int i = 0; i < weights->embedding_deltas.count; i++) {
        add_embedding_delta(forward, step, &weights->embedding_deltas.items[i], scale);
    }
    for (int use = 0; use < ROPE_USE_COUNT && forward->rope_table[use]; use++) {
        forward->ops->rope_table(step, forward->rope_table[use], weights->frequencies[use],
                                 config->ropes[use].magnitude);
    }
}

void forward_run(void *context, struct step *step) {
    struct forward *forward = context;
    const struct row_state *all = &forward->all_rows;
    const struct row_state *outputs = &forward->output_rows;
    int last_layer = forward->config->layers - 1;

    begin(forward, step);
    for (int layer = 0; layer < last_layer; layer++) {
        attend(forward, step, layer);
        finish_layer(forward, step, layer, all);
    }

    /* Once the last keys and values are stored, nothing depends on the rows that need no logits. */
    attend(forward, step, last_layer);
    forward->ops->gather(step, outputs->residual, all->residual);
    forward->ops->gather(step, outputs->attended, all->attended);
    finish_layer(forward, step, last_layer, outputs);
    normalize(forward, step, outputs->normed, outputs->residual, &forward->weights->final_norm);
    multiply(forward, step, forward->logits, outputs->normed, &forward->weights->head, EPILOGUE_STORE);
}
