/* A model's weights on a device. The back end owns each of them. Those that a model lacks are NULL. */
#pragma once

#include "model/config.h"

/* A matrix or a norm's scale, and its bias. */
struct module_weights {
    struct weight *weight;
    struct weight *bias;
};

/* Keys and values are never expanded: a query is carried into the compressed space, and its result out. */
struct mla_weights {
    struct module_weights query_down;
    struct module_weights query_norm;
    struct weight *plain_queries;
    struct weight *rope_queries;
    struct module_weights compress;
    struct module_weights norm;
    struct weight *key_heads;   /* each from a query's plain part to the compressed space */
    struct weight *value_heads; /* each from the compressed space to a value */
};

struct layer {
    struct module_weights attention_norm;
    struct module_weights qkv;
    struct module_weights query_norm;
    struct module_weights key_norm;
    struct mla_weights mla;
    struct module_weights output;
    struct module_weights after_attention_norm;
    struct module_weights mlp_norm;
    struct module_weights
        up; /* with its gate, if it has one. In a sparse layer, these two are the shared experts */
    struct module_weights down;
    struct module_weights after_mlp_norm;
    struct weight *router;
    /* On the back end that runs the experts: */
    struct weight *choice_bias;
    struct weight **expert_ups; /* [gating.experts] */
    struct weight **expert_downs;
};

/* So large that a norm only divides by its root. */
#define EMBEDDING_DELTA_EPSILON 0x1p40F

/* An adapter's trained embeddings. Only products tell the rows of adapters apart, so every row looks its
 * token up in `table`, a norm that changes nothing makes that an operand, and a product keeps the adapter's
 * rows. */
struct embedding_delta {
    struct weight *table; /* [vocabulary, hidden] what they differ by from the model's */
    struct weight *scale; /* the root of EMBEDDING_DELTA_EPSILON */
    struct weight *mask;  /* [hidden, hidden] zeros, to which the adapter adds the identity */
};

struct embedding_deltas {
    struct embedding_delta items[MAX_ADAPTERS];
    int count;
};

struct weights {
    struct weight *embeddings;
    struct embedding_deltas embedding_deltas;
    struct weight *positions;
    struct module_weights final_norm;
    struct module_weights head; /* the embeddings, when they are tied */
    int head_outputs;           /* the vocabulary, or the scores */
    struct weight *frequencies[ROPE_USE_COUNT];
    struct layer *layers;
    int layer_count;
};

/* Makes room for the weights of `config`, all NULL. */
void weights_init(struct weights *weights, const struct model_config *config);

/* Also takes a zeroed one. */
void weights_free(struct weights *weights);

/* Loads those that come from the config alone. */
bool weights_load_frequencies(struct weights *weights, struct backend *backend,
                              const struct model_config *config, struct error *error);
