/* The forward pass of a dense decoder, over any back end. */
#pragma once

#include "model/weights.h"

/* What a layer needs after attention, for one set of rows. */
struct row_state {
    struct activation *residual;  /* [hidden] */
    struct activation *attended;  /* [query_heads * head_size] */
    struct activation *normed;    /* [hidden] */
    struct activation *activated; /* [intermediate] */
};

struct forward {
    const struct backend_ops *ops;
    const struct model_config *config;
    const struct weights *weights;
    struct kv_pool *pool;
    struct activation *angles;  /* [head_size] */
    struct activation *qkv;     /* [(query_heads + 2 kv_heads) * head_size] */
    struct activation *queries; /* [query_heads * head_size] */
    struct row_state all_rows;
    struct row_state output_rows;
    struct activation *logits; /* [vocabulary], for output rows */
};

/* Makes the activations, on a back end that has reserved its limits. The caller then sets `pool`. */
bool forward_prepare(struct forward *forward, struct backend *backend, const struct model_config *config,
                     const struct weights *weights, struct error *error);

/* A forward_pass over a `struct forward`. */
void forward_run(void *context, struct step *step);
