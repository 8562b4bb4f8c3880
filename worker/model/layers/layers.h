/* The kinds of mixer and of MLP. Each is one file of this folder, and a row in a table of layers.c. Around
 * them, every layer has the same norms, output projection and residual:
 *
 *     residual += output(mixer(norm(residual)))
 *     residual += mlp(norm(residual))
 *
 * A layer may lack either line, and a family may norm each result instead of each input, or both.
 */
#pragma once

#include <jansson.h>

#include "model/forward.h"
#include "model/weight_mapping.h"

enum {
    MAX_WIDTH = 1 << 18,
    WIDTH_MULTIPLE = 8,
    MAX_HEADS = 1024,
    HEAD_SIZE_MULTIPLE = 16,
};

/* A kind numbers its own slots in the arrays of `layer_weights` and `forward_layer`. */
struct sublayer {
    /* Fills in the rest of its half of `layer`, whose kinds and window are set. */
    bool (*read_config)(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error);
    /* The order of the mappings is part of the model's fingerprint. */
    void (*map_weights)(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer);
    /* Calls forward_activation for each that `run` needs. */
    void (*make_activations)(struct forward_setup *setup, struct forward_layer *layer);
    /* From `normed`, a mixer fills the layer's `mixed`, and an MLP adds to the residual. */
    void (*run)(const struct forward *forward, struct forward_layer *layer, struct step *step);
    bool maps_output; /* a mixer's map_weights also maps the layer's `output`, under a name of its own */

    bool precedes_mixer; /* an `extra` runs before the mixer, and not after the MLP */

    /* Only for a family's `extra`, and optional there: its weights outside the layers, and what it does once,
     * after the embedding. That gets the first layer, for its activations. */
    void (*map_model_weights)(struct weight_walk *walk, struct weights *weights);
    void (*begin)(const struct forward *forward, struct forward_layer *layer, struct step *step);
};

extern const struct sublayer GQA_MIXER, MLA_MIXER, COMPRESSED_MIXER, DENSE_MLP, MOE_MLP;
extern const struct sublayer DELTANET_MIXER, MAMBA_MIXER, SHORT_CONVOLUTION_MIXER;

/* For a family's `extra`. */
extern const struct sublayer PER_LAYER_INPUTS;

/* By enum mixer_kind, and by enum mlp_kind. NULL for MIXER_NONE and MLP_NONE. */
extern const struct sublayer *const MIXERS[], *const MLPS[];

/* For the `derive` of a family with compressed attention: gives its layers and its two RoPEs the usual names.
 */
bool compressed_attention_derive(json_t *settings, struct error *error);

/* Describes each of the config's layers, once its own sizes are read. `settings` is what family_read made. */
bool layers_read(struct model_config *config, const json_t *settings, struct error *error);

/* Sets `listed` for each number in the setting `key`. */
bool layers_read_numbers(bool listed[MAX_LAYERS + 1], const json_t *settings, const char *key,
                         struct error *error);

/* The widths of what an MoE layer's routed experts take and give, and of the scores that choose them. */
struct routed_widths {
    int values;
    int scores;
};

struct routed_widths moe_widths(const struct model_config *config, const struct mlp_config *mlp);

/* Makes a MoE layer's routed experts, on `host` unless that is NULL. */
void moe_make_experts(struct forward_setup *setup, struct forward_layer *layer, struct host_experts *host);
