/* Which of a checkpoint's tensors make up each weight. */
#pragma once

#include "model/shards.h"
#include "model/weights.h"

enum {
    MAX_WEIGHT_PARTS = 3
};

struct planned_weight {
    struct weight **destination;
    enum weight_kind kind;
    const struct stored_tensor *parts[MAX_WEIGHT_PARTS];
    int part_count;
};

/* The largest weights come first. Tied embeddings have no entry for the head. */
struct weight_plan {
    struct planned_weight *items;
    size_t count;
    size_t capacity;
};

/* Fails if a tensor is missing, misshapen or left over. Fills a zeroed `plan` with destinations in `weights`;
 * the caller frees its items, on failure too. */
bool plan_weights(struct weight_plan *plan, struct weights *weights, struct shards *shards,
                  const struct model_config *config, struct error *error);
