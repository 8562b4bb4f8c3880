/* The part of a mixer that chooses what each row attends to. It keeps small keys of its own, and scores them
 * with a few heads. Each function does nothing in a mixer without one. */
#pragma once

#include "model/layers/layers.h"

enum {
    INDEXER_FIRST_SLOT = 16 /* of its mixer's weights and activations. It also takes KV slot 1 and state 0 */
};

/* Once the rest of the mixer is read. The kind of mixer decides the design, if the family lists its keys. */
bool indexer_read_config(const struct model_config *config, struct layer_config *layer,
                         const json_t *settings, struct error *error);

/* Once RoPE is read: fails unless it fits in every indexer's heads. */
bool indexer_check_rope(const struct model_config *config, struct error *error);

/* For a layer that is to run alone, on a short text: it chooses for itself, and has to leave some keys out.
 */
void indexer_isolate(struct layer_config *layer, int most_chosen);

void indexer_map_weights(struct weight_walk *walk, struct layer_weights *weights,
                         const struct layer_config *layer);
void indexer_make_activations(struct forward_setup *setup, struct forward_layer *layer);

/* `attend` over the keys that indexer_run chooses among those of KV slot 0. Only with an indexer. */
void indexer_attend(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                    struct activation *out, const struct activation *queries,
                    const struct activation *query_input);

/* Returns the choice, or NULL. Its queries are made from operand `query_input`: the mixer's query latent, or
 * the layer's input if it has none. */
const struct activation *indexer_run(const struct forward *forward, const struct forward_layer *layer,
                                     struct step *step, const struct activation *query_input);
