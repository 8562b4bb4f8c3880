/* What config.json says of a model. Plain data. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "kernels/backend.h"
#include "model/quantized/scheme.h"

enum {
    MAX_HEAD_SIZE = 256,
    MAX_LAYERS = 256,
    MAX_CONTEXT = 1 << 24, /* f32 holds every position up to here */
    MAX_SCORES = 1024,
};

struct family;

struct rope {
    int count; /* 0 when there is no such rotation */
    float magnitude;
    float frequencies[MAX_HEAD_SIZE / 2]; /* [count] with any scaling applied */
};

enum rope_use {
    ROPE_GLOBAL,
    ROPE_LOCAL, /* replaces it in sliding layers */
    ROPE_USE_COUNT
};

/* Attention over a compressed form of the keys and values. All zero in a model without it. */
struct mla_sizes {
    int rank;       /* of the compressed form */
    int query_rank; /* 0: queries come straight from the layer's input */
    int plain;      /* the part of a query's head that does not turn */
    int rope;       /* the part that does */
    int value;
};

struct layer_kind {
    bool sliding;
    bool moe; /* it has experts */
};

struct model_config {
    const struct family *family;
    int vocabulary_size;
    int hidden_size;
    int intermediate_size;
    int layers;
    int query_heads;
    int kv_heads;
    int head_size;       /* as the KV pool has it */
    int context_length;  /* the most that can be served */
    int default_context; /* what is served unless the user says */
    int position_count;  /* max_position_embeddings */
    float norm_epsilon;
    float attention_scale;
    bool tied_embeddings;
    bool attention_bias;
    struct layer_kind layer_kinds[MAX_LAYERS];
    int window; /* of sliding layers */
    struct rope ropes[ROPE_USE_COUNT];
    struct rope long_rope; /* replaces the global one when more than the default context is served */
    struct mla_sizes mla;
    struct gating gating; /* of sparse layers; zero without any */
    int expert_size;
    int shared_expert_size; /* 0 without shared experts */
    int mtp_layers;         /* after the last one, for speculation; they are not loaded */
    int labels;             /* 0 unless the checkpoint is a classifier */
    int pad_token;          /* -1 if it has none */
    enum dtype dtype;       /* that the checkpoint was saved in */
    struct quantization_scheme scheme;
};

/* Refuses, by name, an architecture or a setting that would change the arithmetic and is not implemented. */
bool model_config_read(struct model_config *config, const char *directory, struct error *error);

/* The same, for a hub_request's check_config. */
bool model_config_check(const char *directory, struct error *error);

struct kv_shape model_config_kv_shape(const struct model_config *config, int block_size);

/* The width of attention's result, over all heads. */
int model_config_attended_size(const struct model_config *config);

/* Whether `long_rope` replaces the global one when a context of `positions` is served. */
bool model_config_uses_long_rope(const struct model_config *config, int positions);

/* As published, or else as done at load. */
enum quantization_method model_config_quantization(const struct model_config *config);
