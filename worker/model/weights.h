/* A model's weights on a device. The back end owns each of them. */
#pragma once

#include "base/digest.h"
#include "kernels/backend.h"
#include "model/config.h"

enum layer_weight {
    LAYER_ATTENTION_NORM,
    LAYER_QKV,
    LAYER_QKV_BIAS, /* NULL without attention_bias */
    LAYER_OUTPUT,
    LAYER_OUTPUT_BIAS, /* likewise */
    LAYER_MLP_NORM,
    LAYER_GATE_UP,
    LAYER_DOWN,
    LAYER_WEIGHT_COUNT
};

struct layer {
    struct weight *weights[LAYER_WEIGHT_COUNT];
};

struct weights {
    struct weight *embeddings;
    struct weight *head; /* the same as `embeddings` when they are tied */
    struct weight *final_norm;
    struct weight *frequencies;
    struct layer *layers;
    size_t bytes;
    struct digest digest; /* of every tensor's type, shape and bytes, however the files hold them */
};

/* Checks the whole checkpoint against `config` before it loads anything. Fills a zeroed `weights`, which the
 * caller frees, on failure too. */
bool weights_load(struct weights *weights, struct backend *backend, const char *directory,
                  const struct model_config *config, struct error *error);
void weights_free(struct weights *weights);
