/* The ways that checkpoints store an MoE layer's tensors. Experts come one by one, or in stacks: tensors with
 * one more axis, in front. Splitting those leaves the rest of loading with only the first way:
 *
 *     mlp.experts.down_proj          mlp.experts.0.down_proj.weight, mlp.experts.1.down_proj.weight, ...
 *     mlp.experts.down_proj_scales   mlp.experts.0.down_proj.scales, ...
 */
#pragma once

#include "model/config.h"
#include "model/families/expert_names.h"
#include "model/shards.h"

/* How one checkpoint has its experts. */
struct expert_layout {
    struct expert_names names;
    bool transposed; /* their matrices are [inputs, outputs], unless a format packs them in its own way */
};

/* Splits every stack in `shards`, and finds the layout. `prefix` precedes the name of the model's layers.
 * Where tensors are missing, it is the family's own layout, for planning to complain about. */
bool expert_tensors_prepare(struct expert_layout *layout, struct shards *shards,
                            const struct model_config *config, const char *prefix, struct error *error);

/* Fails unless `table` is integers [vocabulary, chosen]. */
bool expert_tensors_check_table(const struct stored_tensor *table, const struct model_config *config,
                                struct error *error);

/* Fills a zeroed `matrix` with that table in `columns` columns, as `is_given` of struct gating wants it. The
 * caller frees it, on failure too. */
bool expert_tensors_read_table(struct host_matrix *matrix, const struct stored_tensor *table, int columns,
                               int experts, struct error *error);

/* Puts the even rows of a matrix before the odd ones. A single row is a vector, whose elements move so. */
void expert_tensors_unzip(struct host_matrix *matrix);
