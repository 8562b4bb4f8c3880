/* What config.json says of a model. Plain data. */
#pragma once

#include <stdbool.h>

#include "base/digest.h"
#include "base/error.h"
#include "kernels/backend.h"
#include "model/layers/layer_config.h"
#include "model/quantized/scheme.h"

enum {
    MAX_HEAD_SIZE = 512,
    MAX_LAYERS = 256,
    MAX_CONTEXT = 1 << 24, /* f32 holds every position up to here */
    MAX_SCORES = 1024,
    MAX_NGRAM_TABLES = 4,
};

struct family;
struct wrapper;

struct rope {
    int count; /* 0 in a model without this RoPE */
    float magnitude;
    float frequencies[MAX_HEAD_SIZE / 2]; /* [count] with any scaling applied */
};

/* 0 where the model has none. */
struct multipliers {
    float embeddings;
    float branches; /* of all that the layers add to the residual */
    float logits;
    float logit_cap; /* after that, logits become cap * tanh(logit / cap) */
};

/* A residual of several streams. Each kind leaves zero what it does not have. */
struct stream_config {
    int count;
    int rank;       /* of the gates */
    int iterations; /* of Sinkhorn's */
    float epsilon;
};

struct ngram_config {
    int count;        /* of the layers that have a table */
    int width;        /* of all heads together */
    int row_multiple; /* that a table is padded to */
    struct convolution_shape convolution;
    struct ngram_hash hashes[MAX_NGRAM_TABLES];
};

struct model_config {
    const struct family *family;
    const struct wrapper *wrapper; /* NULL unless the language model is one part of the checkpoint */
    int vocabulary_size;
    int hidden_size;
    int layer_count;
    struct layer_config layers[MAX_LAYERS];
    int context_length;  /* the most that can be served */
    int default_context; /* what is served unless the user says */
    int position_count;  /* max_position_embeddings */
    float norm_epsilon;
    float post_norm_epsilon; /* of the norms after a mixer and an MLP; 0 if it is the same */
    struct multipliers multipliers;
    struct stream_config streams;
    struct ngram_config ngrams;
    int per_layer_input_size; /* 0 without per-layer embeddings */
    bool tied_embeddings;
    bool attention_bias;
    int sliding_window; /* as config.json gives it, even if no layer slides */
    struct query_scaling query_scaling;
    struct rope ropes[ROPE_USE_COUNT];
    struct rope long_rope;        /* replaces the global one when more than the default context is served */
    struct gating gating;         /* of every MoE layer; zero without any */
    struct gate_clamp gate_clamp; /* of every MLP and expert */
    int mtp_layers;               /* multi-token prediction layers, after the last one; not loaded */
    int labels;                   /* 0 unless the checkpoint is a classifier */
    int pad_token;                /* -1 if it has none */
    enum dtype dtype;             /* that the checkpoint was saved in */
    struct quantization_scheme scheme;
};

/* Refuses, by name, an architecture or a setting that would change the arithmetic and is not implemented. */
bool model_config_read(struct model_config *config, const struct checkpoint_source *source,
                       struct error *error);

/* What `architectures` calls a checkpoint of this type that scores. NULL if there is no such thing. */
const char *model_config_classifier(const struct model_config *config);

/* The window that a layer's attention is given: 0 also if it would cover the model's whole context. */
int model_config_window(const struct model_config *config, int layer);

/* Whether `long_rope` replaces the global one when a context of `positions` is served. */
bool model_config_uses_long_rope(const struct model_config *config, int positions);

/* As published, or else as done at load. */
enum quantization_method model_config_quantization(const struct model_config *config);
