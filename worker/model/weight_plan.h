/* Which of a checkpoint's tensors make up each weight. Planning reads no weights. */
#pragma once

#include "model/model.h"
#include "model/ngram_table.h"
#include "model/weight_mapping.h"

/* Of tensors' types, shapes and bytes, however the files hold them. */
struct weight_digests {
    struct digest loaded; /* with any quantization at load */
    struct digest published;
};

struct planned_weight {
    struct weight_mapping mapping;
    /* As the mapping has them. Those of a vector have only their LINEAR_WEIGHT. */
    struct linear modules[MAX_MODULES];
    struct ngram_table *ngram_table; /* in place of the modules, if the mapping has a hash */
    /* Set by the loader: */
    bool is_mapped; /* the back end reads it from the files */
    struct weight_digests digests;
};

/* The item's table of embeddings under its own name, even where it is the head too. */
struct linear weight_plan_embeddings(const struct planned_weight *item);

struct weight_plan {
    struct planned_weight *items; /* the largest come first */
    size_t count;
    size_t capacity;
    bool scores;
    bool ties_head; /* the embeddings' item is the head too, and its module has the head's name */
    struct shards *shards;
    struct shards *value_head; /* or NULL */
    struct adapters *adapters;
    struct embedding_deltas *embedding_deltas; /* their destination */
};

/* Fails if a tensor is missing, misshapen or left over, or if an adapter does not fit. Fills a zeroed `plan`
 * with destinations in `weights`; the caller frees it, on failure too. */
bool weight_plan_make(struct weight_plan *plan, struct weights *weights,
                      const struct checkpoint_source *source, const struct model_config *config,
                      const struct model_settings *settings, struct error *error);
void weight_plan_free(struct weight_plan *plan);
