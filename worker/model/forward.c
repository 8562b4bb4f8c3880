#include "model/forward.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "model/layers/residual.h"

struct activation *forward_activation(struct forward_setup *setup, const char *name, enum extent extent,
                                      int width, enum precision precision) {
    struct forward *forward = setup->forward;
    if (setup->failed || width == 0) {
        return NULL;
    }
    for (int i = 0; i < forward->shape_count; i++) {
        const struct activation_shape *shape = &forward->shapes[i];
        if (strcmp(shape->name, name) == 0 && shape->extent == extent && shape->width == width &&
            shape->precision == precision) {
            return shape->activation;
        }
    }
    struct activation *made =
        forward->ops->new_activation(setup->backend, extent, width, precision, setup->error);
    setup->failed = !made;
    assert(forward->shape_count < MAX_ACTIVATIONS);
    forward->shapes[forward->shape_count++] = (struct activation_shape){made, name, extent, width, precision};
    return made;
}

static void make_row_state(struct forward_setup *setup, enum extent extent) {
    struct forward *forward = setup->forward;
    int hidden = forward->config->hidden_size;
    bool has_branch =
        forward->config->family->names->after_mlp_norm || forward->weights->embedding_deltas.count > 0;
    struct row_state *rows = &forward->rows[extent];
    rows->residual = forward_activation(setup, "residual", extent, hidden, PRECISION_F32);
    rows->normed = forward_activation(setup, "normed", extent, hidden, PRECISION_OPERAND);
    rows->branch = forward_activation(setup, "branch", extent, has_branch ? hidden : 0, PRECISION_F32);
    if (forward->config->family->residual) {
        rows->streams =
            forward_activation(setup, "streams", extent, streams_width(forward->config), PRECISION_F32);
        forward->config->family->residual->make_activations(setup, rows, extent);
    }
}

static void make_layer_activations(struct forward_setup *setup, struct forward_layer *layer) {
    struct forward *forward = setup->forward;
    const struct sublayer *mixer = MIXERS[layer->config->mixer.kind];
    const struct sublayer *mlp = MLPS[layer->config->mlp.kind];
    if (mixer) {
        int width = mixer_output_size(&layer->config->mixer);
        mixer->make_activations(setup, layer);
        layer->mixed = forward_activation(setup, "mixed", EXTENT_ROWS, width, PRECISION_OPERAND);
        layer->kept = forward_activation(setup, "mixed", layer->mlp_extent, width, PRECISION_OPERAND);
    }
    if (mlp) {
        mlp->make_activations(setup, layer);
    }
    if (forward->config->family->extra) {
        forward->config->family->extra->make_activations(setup, layer);
    }
}

bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct host_experts *host, struct error *error) {
    *forward = (struct forward){.ops = backend->ops, .config = config, .weights = weights};
    struct forward_setup setup = {forward, backend, error};
    for (int i = 0; i < config->layer_count; i++) {
        const struct mixer_config *mixer = &config->layers[i].mixer;
        if (mixer->kind != MIXER_NONE && mixer->gqa.kv != KV_STORED) {
            forward->last_caching = i;
        }
    }
    /* Experts come first: a new activation makes a GPU prepare every other matrix that could fill it. */
    for (int i = 0; i < config->layer_count; i++) {
        forward->layers[i] = (struct forward_layer){
            .index = i,
            .config = &config->layers[i],
            .weights = &weights->layers[i],
            .mlp_extent = i >= forward->last_caching ? EXTENT_OUTPUTS : EXTENT_ROWS,
        };
        if (config->layers[i].mlp.kind == MLP_MOE && !setup.failed) {
            moe_make_experts(&setup, &forward->layers[i], host);
        }
    }
    for (int use = 0; use < ROPE_USE_COUNT; use++) {
        forward->rope_tables[use] =
            forward_activation(&setup, use == ROPE_LOCAL ? "local rope" : "rope", EXTENT_ROWS,
                               2 * config->ropes[use].count, PRECISION_F32);
    }
    make_row_state(&setup, EXTENT_ROWS);
    make_row_state(&setup, EXTENT_OUTPUTS);
    for (int i = 0; i < config->layer_count; i++) {
        make_layer_activations(&setup, &forward->layers[i]);
    }
    forward->logits =
        forward_activation(&setup, "logits", EXTENT_OUTPUTS, weights->head_outputs, PRECISION_F32);
    return !setup.failed;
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

/* In a model that multiplies every branch before it adds it, the residual is kept divided by that multiplier.
 * Only norms read it, which give the same with their epsilon divided by the square. */
static float residual_divisor(const struct model_config *config) {
    return elementwise_factor(config->multipliers.branches);
}

void forward_norm(const struct forward *forward, struct step *step, struct activation *out,
                  const struct activation *in, const struct module_weights *norm) {
    float divisor = residual_divisor(forward->config);
    float epsilon = forward->config->norm_epsilon / (divisor * divisor);
    if (norm->weight) {
        forward->ops->norm(step, out, in, &(struct norm){norm->weight, norm->bias, epsilon});
    } else {
        forward->ops->elementwise(step, out, &(struct elementwise){.a = {in}, .factor = divisor});
    }
}

void forward_add_normed(const struct forward *forward, struct step *step, const struct row_state *rows,
                        const struct module_weights *norm) {
    const struct model_config *config = forward->config;
    float epsilon = config->post_norm_epsilon > 0 ? config->post_norm_epsilon : config->norm_epsilon;
    forward->ops->norm(step, rows->residual, rows->branch, &(struct norm){norm->weight, norm->bias, epsilon});
}

void forward_linear(const struct forward *forward, struct step *step, struct activation *out,
                    const struct activation *in, const struct module_weights *linear,
                    enum epilogue epilogue) {
    forward->ops->matmul(step, out, in, linear->weight, linear->bias, epilogue);
}

void forward_add_branch(const struct forward *forward, struct step *step, const struct row_state *rows,
                        const struct activation *in, const struct module_weights *linear,
                        const struct module_weights *norm) {
    if (norm->weight) {
        forward_linear(forward, step, rows->branch, in, linear, EPILOGUE_STORE);
        forward_add_normed(forward, step, rows, norm);
    } else {
        forward_linear(forward, step, rows->residual, in, linear, EPILOGUE_ADD);
    }
}

static void embed(const struct forward *forward, struct step *step) {
    const struct backend_ops *ops = forward->ops;
    const struct weights *weights = forward->weights;
    const struct row_state *rows = &forward->rows[EXTENT_ROWS];
    const struct model_config *config = forward->config;
    float scale = config->family->scales_embeddings ? sqrtf((float)config->hidden_size)
                                                    : elementwise_factor(config->multipliers.embeddings);
    scale /= residual_divisor(config);
    ops->embed(step, rows->residual, &(struct embedding){weights->embeddings, scale, weights->positions});
    for (int i = 0; i < weights->embedding_deltas.count; i++) {
        const struct embedding_delta *delta = &weights->embedding_deltas.items[i];
        ops->embed(step, rows->branch, &(struct embedding){delta->table, scale});
        ops->norm(step, rows->normed, rows->branch,
                  &(struct norm){delta->scale, NULL, EMBEDDING_DELTA_EPSILON});
        ops->matmul(step, rows->residual, rows->normed, delta->mask, NULL, EPILOGUE_ADD);
    }
    if (config->family->norms_embeddings) {
        ops->norm(step, rows->residual, rows->residual,
                  &(struct norm){.epsilon = config->norm_epsilon, .stores = true});
    }
    if (rows->streams) {
        ops->elementwise(step, rows->streams,
                         &(struct elementwise){.a = {rows->residual, .run = config->hidden_size}});
    }
}

/* Fills `normed`. */
static void read_residual(const struct forward *forward, struct step *step, const struct row_state *rows,
                          const struct stream_weights *streams, const struct module_weights *norm,
                          enum stream_reader reader) {
    if (rows->streams) {
        forward->config->family->residual->read(forward, step, rows, streams, norm, reader);
    } else {
        forward_norm(forward, step, rows->normed, rows->residual, norm);
    }
}

static void keep_output_rows(const struct forward *forward, struct step *step) {
    const struct row_state *all = &forward->rows[EXTENT_ROWS];
    const struct row_state *outputs = &forward->rows[EXTENT_OUTPUTS];
    if (all->streams) {
        forward->ops->gather(step, outputs->streams, all->streams);
        forward->ops->gather(step, outputs->gains, all->gains);
    } else {
        forward->ops->gather(step, outputs->residual, all->residual);
    }
}

static void run_mixer(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct layer_weights *weights = layer->weights;
    const struct sublayer *mixer = MIXERS[layer->config->mixer.kind];
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    if (mixer && layer->index > forward->last_caching) {
        /* A mixer finds a row's position by its place in the batch. The other rows' results are dropped. */
        forward->ops->gather(step, forward->rows[EXTENT_ROWS].residual, rows->residual);
    }
    if (mixer) {
        read_residual(forward, step, &forward->rows[EXTENT_ROWS], &weights->mixer_streams,
                      &weights->mixer_norm, READER_MIXER);
        mixer->run(forward, layer, step);
    }
    if (layer->index == forward->last_caching) {
        keep_output_rows(forward, step);
    }
    if (layer->kept != layer->mixed) {
        forward->ops->gather(step, layer->kept, layer->mixed);
    }
    if (rows->streams) {
        forward_linear(forward, step, rows->residual, layer->kept, &weights->output, EPILOGUE_STORE);
        forward->config->family->residual->write(forward, step, rows);
    } else if (mixer) {
        forward_add_branch(forward, step, rows, layer->kept, &weights->output, &weights->after_mixer_norm);
    }
}

static void run_mlp(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    read_residual(forward, step, rows, &layer->weights->mlp_streams, &layer->weights->mlp_norm, READER_MLP);
    if (rows->streams) {
        forward->ops->elementwise(step, rows->residual, &(struct elementwise){0});
    }
    MLPS[layer->config->mlp.kind]->run(forward, layer, step);
    if (rows->streams) {
        forward->config->family->residual->write(forward, step, rows);
    }
}

static void run_layer(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    const struct layer_weights *weights = layer->weights;
    const struct sublayer *extra = forward->config->family->extra;
    const struct row_state *rows = &forward->rows[layer->mlp_extent];
    if (extra && extra->precedes_mixer) {
        extra->run(forward, layer, step);
    }
    run_mixer(forward, layer, step);
    if (layer->config->mlp.kind != MLP_NONE) {
        run_mlp(forward, layer, step);
    }
    if (extra && !extra->precedes_mixer) {
        extra->run(forward, layer, step);
    }
    if (weights->scalar) {
        forward->ops->elementwise(step, rows->residual,
                                  &(struct elementwise){.a = {rows->residual}, .scale = weights->scalar});
    }
}

static void scale_logits(const struct forward *forward, struct step *step) {
    const struct multipliers *multipliers = &forward->config->multipliers;
    struct elementwise scaling = {.a = {forward->logits}, .inner = elementwise_factor(multipliers->logits)};
    if (multipliers->logit_cap > 0) {
        scaling.function = FUNCTION_TANH;
        scaling.inner /= multipliers->logit_cap;
        scaling.factor = multipliers->logit_cap;
    }
    if (scaling.function != FUNCTION_IDENTITY || scaling.inner != 1) {
        forward->ops->elementwise(step, forward->logits, &scaling);
    }
}

void forward_run(void *context, struct step *step) {
    struct forward *forward = context;
    const struct weights *weights = forward->weights;
    const struct sublayer *extra = forward->config->family->extra;
    embed(forward, step);
    if (extra && extra->begin) {
        extra->begin(forward, &forward->layers[0], step);
    }
    for (int use = 0; use < ROPE_USE_COUNT && forward->rope_tables[use]; use++) {
        forward->ops->rope_table(step, forward->rope_tables[use], weights->frequencies[use],
                                 forward->config->ropes[use].magnitude);
    }
    for (int i = 0; i < forward->config->layer_count; i++) {
        run_layer(forward, &forward->layers[i], step);
    }
    const struct row_state *outputs = &forward->rows[EXTENT_OUTPUTS];
    read_residual(forward, step, outputs, &weights->final_streams, &weights->final_norm, READER_HEAD);
    forward_linear(forward, step, forward->logits, outputs->normed, &weights->head, EPILOGUE_STORE);
    if (!weights->scores) {
        scale_logits(forward, step);
    }
}
