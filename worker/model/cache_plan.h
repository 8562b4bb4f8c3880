/* Where what a model's layers declare (struct layer_cache) goes in the KV pool. Plain data. */
#pragma once

#include "model/forward.h"
#include "model/model.h"

struct cache_plan {
    struct kv_layout layout;
    struct cache_groups groups;
    struct {
        int kv[LAYER_KV_SLOTS];
        int state[LAYER_STATE_SLOTS];
    } layers[MAX_LAYERS]; /* what the pool knows each one's slots as */
};

/* Of the settings, only `block_size`, `kv_fp8` and the rows of a step count. */
struct cache_plan cache_plan_make(const struct model_config *config, const struct model_settings *settings);

/* For the self-test: everything with a window goes in group 1, however much padding that takes. Leaves
 * `groups` zero. */
struct cache_plan cache_plan_make_two_groups(const struct model_config *config,
                                             const struct model_settings *settings);

/* Gives `layer` the numbers of the config's layer `index`. */
void cache_plan_assign(const struct cache_plan *plan, int index, struct forward_layer *layer);
