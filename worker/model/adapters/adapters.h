/* The LoRA adapters that a model serves: named ones, and one merged from a folder of them.
 *
 *     adapters_open
 *     planning:  adapters_claim for each layer that can have an adapter, then adapters_check_claimed
 *     loading:   adapters_attach for each weight that was made of such layers
 *     adapters_close, once the list has been copied
 */
#pragma once

#include "model/quantized/linear.h"
#include "model/weights.h"

enum combination {
    COMBINATION_SVD,
    COMBINATION_LINEAR,
    COMBINATION_CAT,
};

/* What --combination-type takes, in that order, and then NULL. */
extern const char *const COMBINATION_NAMES[];

/* A zeroed one asks for no adapters. */
struct adapter_settings {
    char *const *modules; /* --lora-modules: each is NAME=DIR */
    size_t module_count;
    const char *directory; /* --adapters-dir, or NULL */
    enum combination combination;
};

enum {
    ADAPTER_NAME_SIZE = 256
};

struct adapter_identity {
    char name[ADAPTER_NAME_SIZE]; /* empty for the merged one */
    struct digest digest;         /* of the terms that it adds; not of its name or its folder */
};

/* Plain data. A span's adapter n is items[n - 1]; the named ones come first, in the order given. */
struct adapter_list {
    struct adapter_identity items[MAX_ADAPTERS];
    int count;
    int merged;   /* the adapter that the base model's name always uses, or 0 */
    size_t bytes; /* that all of them take on the device */
};

struct adapters;
struct wrapper;

/* Reads and merges. Refuses, by name, whatever could not be applied exactly. Terms on the parts of a
 * checkpoint that `wrapper` ignores, such as a vision tower, are dropped. */
struct adapters *adapters_open(const struct adapter_settings *settings, const struct wrapper *wrapper,
                               struct error *error);
void adapters_close(struct adapters *adapters); /* takes NULL */

const struct adapter_list *adapters_list(const struct adapters *adapters);

/* Fails if an adapter has terms for this layer that do not fit it. Prefixes such as "model." and
 * "transformer." need not agree. Claim a tied head under a copy of the embeddings' `linear`, named "lm_head".
 */
bool adapters_claim(struct adapters *adapters, const struct linear *linear, struct error *error);

/* The same for what an adapter can change only by saving it whole: the embeddings, or a vector, which has one
 * input and its tensor's name. */
bool adapters_claim_saved(struct adapters *adapters, const struct linear *linear, struct error *error);

/* Lets adapters save a module that the model has no use for. */
void adapters_pass_over(struct adapters *adapters, const char *module);

/* Fails if an adapter changes a layer that was not claimed. */
bool adapters_check_claimed(const struct adapters *adapters, struct error *error);

/* Some outputs of a claimed layer. */
struct adapted_rows {
    const struct linear *linear;
    int first_row;
    int row_count;
};

/* Gives `weight`, whose rows are `parts` one after another, every adapter's terms for them. */
bool adapters_attach(const struct adapters *adapters, struct backend *backend, struct weight *weight,
                     const struct adapted_rows *parts, int part_count, struct error *error);

bool adapters_attach_embeddings(const struct adapters *adapters, struct backend *backend,
                                struct embedding_deltas *changes, const struct linear *table,
                                struct error *error);

/* Gives a claimed vector the merged adapter's values. */
bool adapters_change_vector(const struct adapters *adapters, struct host_matrix *vector,
                            const struct linear *linear, struct error *error);

/* The folder of the last adapter that was merged, where a value head may be; or NULL. */
const char *adapters_last_directory(const struct adapters *adapters);

/* The `score.weight` [labels, hidden] that a merged reward adapter saved, or NULL. It replaces the
 * checkpoint's own head, and makes the model one that scores. */
const struct stored_tensor *adapters_score_head(const struct adapters *adapters);
