/* One adapter in host memory. */
#pragma once

#include "base/digest.h"
#include "model/families/wrappers.h"
#include "model/shards.h"

/* Adds scale * b * a to a module's weight. */
struct lora_layer {
    char *key; /* its module's lora_key */
    int outputs;
    int inputs;
    int rank;
    double scale;
    float *a;                              /* [rank, inputs] */
    float *b;                              /* [outputs, rank] */
    const struct stored_tensor *base_copy; /* the module's own weight, which PEFT saves for a head; or NULL */
    bool is_claimed;
};

/* A tensor that takes the place of one of the model's, of which it may be a mere copy. */
struct saved_tensor {
    const char *key; /* the lora_key of its name; borrowed from the tensor */
    const struct stored_tensor *tensor;
    const char *directory; /* of the adapter that saved it; borrowed */
    double weight;         /* of that adapter in a merged one; otherwise 1 */
    bool is_claimed;
    bool is_changed; /* once it is claimed */
};

/* A zeroed one is empty. */
struct lora {
    char *directory;
    struct lora_layer *layers; /* in the order of their keys */
    size_t layer_count;
    size_t layer_capacity;
    struct saved_tensor *saved;
    size_t saved_count;
    size_t saved_capacity;
    int largest_rank;
    const struct stored_tensor *score_head; /* or NULL */
    struct shards *shards;
};

/* Fills a zeroed `lora` from a folder of PEFT's, without the tensors that `wrapper` ignores. The caller frees
 * it, on failure too. */
bool lora_read(struct lora *lora, const char *directory, const struct wrapper *wrapper, struct error *error);
void lora_free(struct lora *lora);

/* A module's name without the wrappers that differ between classes and versions of transformers. */
const char *lora_key(const char *module);

/* NULL when the adapter leaves the module alone. */
struct lora_layer *lora_find(const struct lora *lora, const char *module);

/* A layer of zeros with a scale of 1, valid until the next is added. Call lora_sort after the last. */
struct lora_layer *lora_add_layer(struct lora *lora, const char *module, int outputs, int inputs, int rank);
void lora_sort(struct lora *lora);

void lora_add_saved(struct lora *lora, struct saved_tensor saved);

struct digest lora_digest(const struct lora *lora);
