/* The forward pass of every family, over any back end. What differs between layers is in layers/. */
#pragma once

#include "model/host_experts.h"
#include "model/weights.h"

enum {
    MAX_ACTIVATIONS = 160
};

/* The activations of the residual stream, all [hidden]. */
struct row_state {
    struct activation *residual;
    struct activation *normed;
    struct activation *branch; /* a result that is normed before it is added; NULL if there is none */
    /* Only in a model with layers/residual.h's streams, and of other widths: */
    struct activation *streams;
    struct activation *gains; /* with which a sublayer's result goes to each of them */
    struct activation *scratch[4];
};

struct forward_layer {
    int index;
    const struct layer_config *config;
    const struct layer_weights *weights;
    /* The rows that go on after the mixer. Once the last mixer that caches anything has run,
     * nothing depends on the rows that need no logits. */
    enum extent mlp_extent;
    struct activation *mixed; /* [mixer_output_size] */
    struct activation *kept;  /* the same, for the rows that go on */
    struct activation *mixer[SUBLAYER_SLOTS];
    struct activation *mlp[SUBLAYER_SLOTS];
    struct activation *extra[SUBLAYER_SLOTS];
    int kv[LAYER_KV_SLOTS]; /* what the pool knows the slots of its `cache` as */
    int state[LAYER_STATE_SLOTS];
    struct host_layer routed; /* a MoE layer's experts; without a host, they are on the device */
};

struct activation_shape {
    struct activation *activation;
    const char *name;
    enum extent extent;
    int width;
    enum precision precision;
};

struct forward {
    const struct backend_ops *ops;
    const struct model_config *config;
    const struct weights *weights;
    struct kv_pool *pool;
    struct activation *rope_tables[ROPE_USE_COUNT]; /* NULL for those that the model lacks */
    struct row_state rows[2];                       /* by enum extent */
    int last_caching;                               /* the last layer that caches anything, or 0 */
    struct activation *logits;                      /* [weights->head_outputs], for output rows */
    struct forward_layer layers[MAX_LAYERS];
    struct activation_shape shapes[MAX_ACTIVATIONS]; /* of all the activations above */
    int shape_count;
};

/* Makes the activations and the experts, on a back end that has reserved its limits. The caller then sets
 * `pool`, and each layer's `kv` and `state`. `host` is NULL unless the experts' weights are there. */
bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct host_experts *host, struct error *error);

/* For one of the pass's own activations. */
const struct activation_shape *forward_shape_of(const struct forward *forward,
                                                const struct activation *activation);

/* A forward_pass over a `struct forward`. */
void forward_run(void *context, struct step *step);

/* ---- For the kinds of layer. ---- */

/* forward_prepare at work. After a failure, nothing more is made. */
struct forward_setup {
    struct forward *forward;
    struct backend *backend;
    struct error *error;
    bool failed;
};

/* Layers share the activation of one name, extent, width and precision. NULL for a width of 0. */
struct activation *forward_activation(struct forward_setup *setup, const char *name, enum extent extent,
                                      int width, enum precision precision);

/* For the residual, whose epsilon may not be the config's. Without a weight, it only rounds `in`. */
void forward_norm(const struct forward *forward, struct step *step, struct activation *out,
                  const struct activation *in, const struct module_weights *norm);

/* Adds the norm of `branch` to the residual. */
void forward_add_normed(const struct forward *forward, struct step *step, const struct row_state *rows,
                        const struct module_weights *norm);

void forward_linear(const struct forward *forward, struct step *step, struct activation *out,
                    const struct activation *in, const struct module_weights *linear, enum epilogue epilogue);

/* Adds linear(in) to the residual, through `norm` if the layer has it. */
void forward_add_branch(const struct forward *forward, struct step *step, const struct row_state *rows,
                        const struct activation *in, const struct module_weights *linear,
                        const struct module_weights *norm);
