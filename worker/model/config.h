/* What config.json says of a model. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "kernels/backend.h"

enum {
    MAX_HEAD_SIZE = 256
};

struct model_config {
    int vocabulary_size;
    int hidden_size;
    int intermediate_size;
    int layers;
    int query_heads;
    int kv_heads;
    int head_size;
    int context_length;  /* the most that can be served */
    int default_context; /* what is served unless the user says */
    float norm_epsilon;
    float rotary_frequencies[MAX_HEAD_SIZE / 2]; /* [head_size / 2] with any scaling applied */
    bool tied_embeddings;
    bool attention_bias;
    enum dtype dtype; /* that the checkpoint was saved in */
};

/* Refuses, by name, an architecture or a setting that would change the arithmetic and is not implemented. */
bool model_config_read(struct model_config *config, const char *directory, struct error *error);

/* The same, for a hub_request's check_config. */
bool model_config_check(const char *directory, struct error *error);
