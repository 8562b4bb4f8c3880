/* A table of n-grams' embeddings in a checkpoint. It is so large that it is published in hundreds of pieces,
 * beside the constants that hash into it. */
#pragma once

#include "model/weight_mapping.h"

struct ngram_table;

/* Takes the tensors of a mapping that has a hash, and reads none of them. */
struct ngram_table *ngram_table_take(struct shards *shards, const struct weight_mapping *mapping,
                                     const struct quantization_scheme *scheme, struct error *error);
void ngram_table_free(struct ngram_table *table); /* takes NULL */

/* Fills the mapping's destination, and adds to `bytes`. Fails if a stored constant is not the config's.
 * `maps` asks for map_weight, and is cleared unless the pieces can stay in their files. */
bool ngram_table_load(const struct ngram_table *table, const struct weight_mapping *mapping,
                      struct backend *backend, bool *maps, size_t *bytes, struct error *error);

/* Calls linear_digest, and then linear_release, for each piece. */
void ngram_table_digest(const struct ngram_table *table, struct digester *loaded, struct digester *published);
