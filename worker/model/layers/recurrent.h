/* What the recurrent mixers share: a causal convolution, and in all but the simplest a scan of its result. */
#pragma once

#include "model/layers/layers.h"

/* A mixer's own slots follow these. */
enum recurrent_weight {
    RECURRENT_TAPS,
    RECURRENT_STEP_BIAS,
    RECURRENT_LOG_RATES,
    RECURRENT_WEIGHTS
};

enum recurrent_activation {
    RECURRENT_CONVOLVED,
    RECURRENT_SCANNED,
    RECURRENT_ACTIVATIONS
};

/* The keys of a mixer's sizes in the settings. */
struct scan_keys {
    const char *taps;
    const char *heads;
    const char *key_heads;
    const char *key_size;
    const char *value_size;
};

/* Each reads a part of the mixer's config and declares its state. A scan's convolution is over its queries,
 * keys and values. */
bool recurrent_read_convolution(struct layer_config *layer, int channels, const json_t *settings,
                                const char *taps_key, struct error *error);
bool recurrent_read_scan(struct layer_config *layer, const json_t *settings, const struct scan_keys *keys,
                         struct error *error);

/* Maps the convolution, whose module is `name`, and any scan's vectors. Until recurrent_map_output, the walk
 * is inside the mixer's `module`. Returns what that takes as `outer`. */
size_t recurrent_map(struct weight_walk *walk, struct layer_weights *weights,
                     const struct layer_config *layer, const char *module, const char *name);
void recurrent_map_output(struct weight_walk *walk, struct layer_weights *weights,
                          const struct layer_config *layer, size_t outer);

void recurrent_make_activations(struct forward_setup *setup, struct forward_layer *layer);

/* Fills RECURRENT_CONVOLVED from `in`, from its column `first_input` on. SiLU comes before a scan. */
void recurrent_convolve(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                        const struct activation *in, int first_input);

/* Fills RECURRENT_SCANNED from RECURRENT_CONVOLVED. The caller gives the rule, the columns and any `skip`. */
void recurrent_scan(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    struct scan scan);

/* Of all key heads' queries, or keys. */
static inline int scan_key_width(const struct scan_shape *shape) {
    return shape->key_heads * shape->key_size;
}
