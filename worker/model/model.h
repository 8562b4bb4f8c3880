/* A model on a device: its weights, its scratch memory and its KV pool. One thread at a time. */
#pragma once

#include "base/digest.h"
#include "kernels/backend.h"
#include "model/config.h"

struct model_settings {
    struct step_limits limits;
    int block_size;
    size_t kv_bytes; /* 0: the back end's budget */
};

/* What the rest of the worker may know of a loaded model. */
struct model_facts {
    struct model_config config;
    struct step_limits limits;
    int block_size;
    int block_count; /* at least 1 */
    size_t weight_bytes;
    size_t kv_bytes;
    struct digest
        fingerprint; /* of the config, every weight and the operand type: equal KV for equal tokens */
};

struct model;

/* The back end outlives the model. */
struct model *model_load(struct backend *backend, const char *directory, const struct model_config *config,
                         const struct model_settings *settings, struct error *error);
void model_free(struct model *model);

const struct model_facts *model_facts(const struct model *model);
struct backend *model_backend(const struct model *model);
struct kv_pool *model_kv_pool(const struct model *model);

/* Submits the forward pass, which leaves the logits of the batch's output rows in model_logits. */
void model_submit_forward(struct model *model, const struct batch *batch);
struct activation *model_logits(const struct model *model);
