/* The part of a mixer that makes entries (kernels/sparse.h) from the layer's input: a projection, the pool of
 * each run of positions, a norm and RoPE. */
#pragma once

#include "model/layers/layers.h"

/* In a mixer's weights and activations, from the compressor's first slot on. */
enum {
    COMPRESSOR_PROJECTION,
    COMPRESSOR_NORM,
    COMPRESSOR_GATE_BIAS,
    COMPRESSOR_SLOTS
};

/* Where one is, among the slots of its mixer. */
struct compressor_place {
    int first_slot;
    int kv;
    int state; /* unused with a stride of 1 */
};

/* A cached layer of entries. */
struct kv_need compressor_entries(int size, int stride, int window);

/* A power of two, which `*stride` is the default of. */
bool compressor_read_stride(int *stride, const json_t *settings, const char *key, struct error *error);

void compressor_declare(struct layer_cache *cache, const struct compressor_config *config,
                        const struct compressor_place *place);

/* One with gates, from the module `name`, as DeepSeek V4 publishes it. */
void compressor_map_gated(struct weight_walk *walk, struct module_weights *own, const char *name,
                          const struct compressor_config *config);

void compressor_make_activations(struct forward_setup *setup, struct activation **own,
                                 const struct compressor_config *config);

/* The layer's RoPE for heads of `size` in `in`, with no norm. */
struct rope_heads_args compressor_rope(const struct forward *forward, const struct forward_layer *layer,
                                       const struct activation *in, int size);

void compressor_run(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    const struct compressor_config *config, const struct compressor_place *place);
