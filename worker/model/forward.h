/* The forward pass of every family, over any back end. */
#pragma once

#include "model/host_experts.h"
#include "model/weights.h"

/* What a layer needs after attention, for one set of rows. */
struct row_state {
    struct activation *residual;  /* [hidden] */
    struct activation *attended;  /* [model_config_attended_size] */
    struct activation *normed;    /* [hidden] */
    struct activation *branch;    /* [hidden] a result that is normed before it is added */
    struct activation *activated; /* [intermediate] */
    struct activation *shared;    /* [shared_expert_size] */
    struct activation *scores;    /* [experts] */
};

struct mla_state {
    struct activation *query_down;    /* [query_rank] */
    struct activation *query_normed;  /* [query_rank] */
    struct activation *plain_queries; /* [query_heads * plain] */
    struct activation *rope_queries;  /* [query_heads * rotary] */
    struct activation *absorbed;      /* [query_heads * rank] */
    struct activation *compressed;    /* [rank + rotary] */
    struct activation *attended;      /* [query_heads * rank] */
};

struct activation_shape {
    struct activation *activation;
    enum extent extent;
    int width;
    enum precision precision;
};

enum {
    MOST_ACTIVATIONS = 32
};

/* Activations that the model has no use for are NULL. */
struct forward {
    const struct backend_ops *ops;
    const struct model_config *config;
    const struct weights *weights;
    struct kv_pool *pool;
    struct activation *rope_table[ROPE_USE_COUNT];
    struct activation *qkv;     /* [(query_heads + 2 kv_heads) * head_size] */
    struct activation *queries; /* [query_heads * head_size] */
    struct mla_state mla;
    struct row_state all_rows;
    struct row_state output_rows;
    struct activation *logits; /* [weights->head_outputs], for output rows */
    /* Each sparse layer's experts. Without a host, they are on the device. */
    struct host_layer routed[MAX_LAYERS];
    struct activation_shape shapes[MOST_ACTIVATIONS]; /* of all the activations above */
    int shape_count;
};

/* Makes the activations and the experts, on a back end that has reserved its limits. The caller then sets
 * `pool`. `host` is NULL unless the experts' weights are there. */
bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct host_experts *host, struct error *error);

/* For one of the pass's own activations. */
const struct activation_shape *forward_shape_of(const struct forward *forward,
                                                const struct activation *activation);

/* A forward_pass over a `struct forward`. */
void forward_run(void *context, struct step *step);
