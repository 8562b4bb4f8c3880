/* What tells one family of models from another: how its config.json is read, what its layers have, and what
 * its checkpoints call them. Every list ends with a zeroed item. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "kernels/backend.h"
#include "model/families/expert_names.h"
#include "model/families/wrappers.h"
#include "model/layers/layer_config.h"
#include "model/setting.h"

/* Values are spelt as setting_parse takes them. */
struct family_setting {
    const char *key;
    const char *value;
    const char *alias; /* the family's own name for the key, if it has one */
    bool is_constant;  /* the family assumes this value, whatever config.json says */
};

/* Modules. A layer lacks those that are NULL. Where a pair or a triple has one name, that module is fused. */
struct family_names {
    const char *prefixes[4]; /* one of these precedes all the rest */
    const char *embeddings;
    const char *head; /* outside the prefix; NULL for the usual one */
    const char *positions;
    const char *final_norm;
    const char *layers; /* with a layer's number, this precedes those below */
    const char *attention_norm;
    const char *qkv[3];
    const char *query_norm;
    const char *key_norm;
    const char *sinks;
    const char *attention_gate;
    const char *output;
    const char *mamba; /* the module of a whole Mamba-2 mixer */
    const char *after_attention_norm;
    const char *mlp_norm;
    const char *up[2]; /* gate and up, or up alone */
    const char *down;
    const char *after_mlp_norm;
    const char *layer_scalar; /* a tensor of one value, which multiplies the residual after the layer */
    /* Parts of names, and what a checkpoint may have in their place. */
    const char *respellings[3][2];
};

/* A name in `layer_types`, or a letter in `hybrid_override_pattern`. */
struct layer_type {
    const char *name;
    enum mixer_kind mixer;
    enum mlp_kind mlp; /* after a mixer, MLP_DENSE leaves the choice to the family's other settings */
    bool slides;
    int variant; /* of the mixer */
};

struct residual_kind;
struct sublayer;

struct family {
    const char *model_type;
    const char *generator;  /* as `architectures` names it */
    const char *classifier; /* likewise, or NULL */
    /* The keys that it reads besides those that all families read, or that have another default here. */
    const struct family_setting *defaults;
    const struct setting_rule *rules;
    const struct family_names *names;
    const struct expert_names *experts;
    /* Rewrites the settings before they are read, where a table cannot. May be NULL. */
    bool (*derive)(json_t *settings, struct error *error);
    const char *skipped[3]; /* patterns of tensors that are not loaded */
    /* The first is full attention. NULL stands for the full and the sliding attention of `mixer`. */
    const struct layer_type *layer_types;
    const struct sublayer *extra;         /* a third part of every layer, or NULL */
    const struct residual_kind *residual; /* NULL for a single stream */
    enum mixer_kind mixer;
    enum epilogue activation;
    int position_offset;       /* the row of the table of positions that position 0 takes */
    bool has_layer_norms;      /* LayerNorm, with a bias; otherwise RMSNorm */
    bool norms_add_one;        /* to their stored scale */
    bool has_plain_final_norm; /* which adds nothing, even so */
    bool norms_embeddings;     /* without a scale */
    bool scales_embeddings;    /* by the root of the hidden size */
    bool lacks_output_bias;    /* even with attention_bias */
    bool transposes_layers;    /* their matrices are stored as [inputs, outputs] */
    bool has_local_rope;       /* sliding layers have RoPE frequencies of their own */
    bool has_phi_rope;         /* it may be partial, and its only scaling is longrope */
};

/* NULL for an unknown type. */
const struct family *family_find(const char *model_type);

/* Finds the family and any wrapper of the config.json `root`, and checks its rules. Returns a new object of
 * the settings that count: the keys that the family does not read are left out, and absent ones have its
 * defaults. */
json_t *family_read(const struct family **family, const struct wrapper **wrapper, const json_t *root,
                    struct error *error);

/* Whether a checkpoint may have this tensor although no weight is made of it. */
bool family_ignores(const struct family *family, const char *tensor);

static inline bool family_is_gated(const struct family *family) {
    return epilogue_is_gated(family->activation);
}
