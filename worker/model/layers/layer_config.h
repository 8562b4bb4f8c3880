/* The description of one layer: a mixer, which looks at earlier positions, and then an MLP. Plain data.
 * Fingerprints have the numbers of its enums. */
#pragma once

#include "kernels/qkv_layout.h"
#include "kernels/recurrent.h"
#include "kernels/sparse.h"

enum mixer_kind {
    MIXER_GQA, /* grouped-query attention, full or sliding; MHA and MQA are cases of it */
    MIXER_MLA, /* multi-head latent attention */
    MIXER_NONE,
    MIXER_DELTANET,
    MIXER_MAMBA, /* Mamba-2 */
    MIXER_SHORT_CONVOLUTION,
    MIXER_COMPRESSED, /* a sliding window, and entries that each stand for a run of positions */
};

enum mlp_kind {
    MLP_DENSE,
    MLP_MOE,
    MLP_NONE,
};

/* Which of the model's RoPE frequencies a layer takes. */
enum rope_use {
    ROPE_GLOBAL,
    ROPE_LOCAL, /* of sliding layers, in a family that has it */
    ROPE_USE_COUNT
};

struct mla_sizes {
    int kv_rank;    /* of the latent that stands for keys and values */
    int query_rank; /* 0: queries come straight from the layer's input */
    int nope_size;  /* the part of a query's head without RoPE */
};

enum qk_norm {
    QK_NORM_NONE,
    QK_NORM_EACH_HEAD,
    QK_NORM_WITHOUT_SCALE, /* of each head */
    QK_NORM_ALL_HEADS,     /* of all queries together, and of all keys */
};

/* The flags are ints, so that a layer's description has no padding. */
struct gqa_traits {
    enum qk_norm qk_norm;
    enum kv_inputs kv;
    int kv_source;         /* with KV_STORED, the layer whose keys and values it reads */
    int has_gated_queries; /* each query's projection also gives the gates of its head's result */
    int norms_values;
};

/* Makes an entry from each run of `stride` positions. */
struct compressor_config {
    int size; /* 0 if there is none */
    int stride;
    enum pooling pooling;
};

struct indexer_config {
    int heads; /* 0 if there is none */
    struct compressor_config keys;
    int chosen;    /* the most keys that it chooses for a row */
    int is_shared; /* the layer takes the latest choice of the layers before it */
};

/* How RoPE turns entries, and the queries that meet them. */
enum entry_rope {
    ENTRY_ROPE_NEOX,
    ENTRY_ROPE_INTERLEAVED,
    ENTRY_ROPE_TRAILING, /* interleaved, at the end of the head */
};

enum deltanet_variant {
    DELTANET_SEPARATE,
    DELTANET_INTERLEAVED, /* Qwen3-Next's fused projections */
};

struct recurrent_config {
    struct convolution_shape convolution;
    struct scan_shape scan; /* zero without one */
    enum function gate;     /* of DeltaNet's output */
    int has_convolution_bias;
    int has_projection_bias;
};

struct mixer_config {
    enum mixer_kind kind;
    int variant; /* as its kind numbers them */
    int query_heads;
    int kv_heads;
    int head_size;   /* as the KV pool has it */
    int value_size;  /* of a head of the mixer's output */
    int output_size; /* unless 0, what the output projection takes in place of the heads */
    int window;      /* 0 for full attention; see model_config_window */
    float scale;     /* of attention's scores */
    enum rope_use rope;
    int rope_size;         /* the part of a head that RoPE is for, before any partial_rotary_factor; or 0 */
    struct gqa_traits gqa; /* zero in other kinds */
    struct mla_sizes mla;  /* likewise, but compressed attention has a query_rank */
    struct indexer_config indexer;
    struct compressor_config compressor; /* of compressed attention */
    int output_groups;                   /* likewise: the heads are projected in so many groups first */
    struct recurrent_config recurrent;
    enum entry_rope entry_rope;
};

/* How an MoE layer picks a row's experts. */
enum expert_choice {
    CHOICE_BY_SCORE, /* plus the choice bias, in a family that has one */
    CHOICE_WITHOUT_BIAS,
    CHOICE_BY_TOKEN, /* a hash router */
};

struct mlp_config {
    enum mlp_kind kind;
    int size;        /* the intermediate size; in MoE that of the shared experts, or 0 without any */
    int expert_size; /* of each routed expert; 0 in a dense MLP */
    int latent_size; /* unless 0, what the routed experts take and give in place of the hidden size */
    enum expert_choice choice;
};

enum {
    LAYER_KV_SLOTS = 6,
    LAYER_STATE_SLOTS = 4,
};

/* A cached layer. The pool's settings give the shape its block size and `fp8`. */
struct kv_need {
    struct kv_shape shape;
    int window; /* the most positions that a row reads, its own among them; 0 for all */
    bool never_fp8;
};

/* What a layer keeps of a sequence between steps. A kind numbers its own slots, and leaves the others zero.
 */
struct layer_cache {
    struct kv_need kv[LAYER_KV_SLOTS];
    struct state_shape states[LAYER_STATE_SLOTS];
};

struct layer_config {
    struct mixer_config mixer;
    struct mlp_config mlp;
    struct layer_cache cache;
    int ngram_table; /* from 1, or 0 for none */
};

/* The keys and values of an attention mixer. */
static inline struct kv_need mixer_kv_need(const struct mixer_config *mixer) {
    const struct kv_shape shape = {.query_heads = mixer->query_heads,
                                   .kv_heads = mixer->kv_heads,
                                   .head_size = mixer->head_size,
                                   .mla_rank = mixer->mla.kv_rank};
    return (struct kv_need){shape, mixer->window};
}

static inline int mixer_output_size(const struct mixer_config *mixer) {
    return mixer->output_size > 0 ? mixer->output_size : mixer->query_heads * mixer->value_size;
}
