/* A model's weights on a device. The back end owns each of them. Those that a model lacks are NULL. */
#pragma once

#include "model/config.h"

/* A matrix or a norm's scale, and its bias. */
struct module_weights {
    struct weight *weight;
    struct weight *bias;
};

enum {
    SUBLAYER_SLOTS = 24
};

enum expert_part {
    EXPERT_UP,
    EXPERT_DOWN,
    EXPERT_UP_BIAS,
    EXPERT_DOWN_BIAS,
    EXPERT_PART_COUNT
};

/* What reads a residual of several streams for one sublayer, or for the head. */
struct stream_weights {
    struct module_weights slots[3];
};

struct layer_weights {
    struct stream_weights mixer_streams;
    struct stream_weights mlp_streams;
    struct module_weights mixer_norm;
    struct module_weights mixer[SUBLAYER_SLOTS]; /* as its kind numbers them */
    struct module_weights output;
    struct module_weights after_mixer_norm;
    struct module_weights mlp_norm;
    struct module_weights mlp[SUBLAYER_SLOTS];
    struct module_weights after_mlp_norm;
    struct module_weights extra[SUBLAYER_SLOTS];
    struct weight *scalar;
    /* Each is [gating.experts], on the back end that runs the experts. */
    struct weight **experts[EXPERT_PART_COUNT];
};

/* So large that a norm only divides by its root. */
#define EMBEDDING_DELTA_EPSILON 0x1p40F

/* An adapter's trained embeddings. Only matmuls tell the rows of adapters apart, so every row looks its token
 * up in `table`, a norm that changes nothing makes that an operand, and a matmul keeps the adapter's rows. */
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
    struct stream_weights final_streams;
    struct module_weights final_norm;
    struct module_weights head; /* the embeddings, when they are tied */
    int head_outputs;           /* the vocabulary, or the scores */
    bool scores;
    struct module_weights extra[SUBLAYER_SLOTS]; /* what the family's `extra` has outside the layers */
    struct weight *frequencies[ROPE_USE_COUNT];
    struct layer_weights *layers;
    int layer_count;
};

/* Makes room for the weights of `config`, all NULL. */
void weights_init(struct weights *weights, const struct model_config *config);

/* Also takes a zeroed one. */
void weights_free(struct weights *weights);

/* Loads those that come from the config alone. */
bool weights_load_frequencies(struct weights *weights, struct backend *backend,
                              const struct model_config *config, struct error *error);
