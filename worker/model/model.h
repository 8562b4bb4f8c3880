/* A model on a device: its weights, its scratch memory and its KV pool. One thread at a time. */
#pragma once

#include "base/digest.h"
#include "cache/cache_groups.h"
#include "kernels/backend.h"
#include "model/adapters/adapters.h"
#include "model/config.h"

enum model_task {
    MODEL_TASK_AUTO, /* scores if the checkpoint is a classifier or has a value head */
    MODEL_TASK_GENERATE,
    MODEL_TASK_SCORE,
};

/* All after `block_size` may be left zero. Texts and lists are needed only while loading. */
struct model_settings {
    struct step_limits limits;
    int block_size;
    size_t kv_bytes; /* 0: the back end's budget */
    enum model_task task;
    enum quantization_method quantization; /* --quantization */
    struct adapter_settings adapters;
    /* A fresh CPU back end, to hold and run the routed experts of a model on a GPU. It outlives the model. */
    struct backend *experts_on_cpu;
    /* If set, matrices may stay in the checkpoint's files, and their plan is left here for runner/packing.h.
     * It is the caller's to free, after the model. */
    struct weight_plan *mapped;
    bool kv_fp8;     /* --kv-cache-dtype fp8 */
    bool fits_spans; /* `limits.spans` is a default, and may be lowered to what recurrent state leaves room
                        for */
};

/* What the rest of the worker may know of a loaded model. What it points to lives as long as the model. */
struct model_info {
    struct model_config config;
    const char *device; /* as struct backend has them */
    const char *medium;
    struct step_limits limits; /* its positions are the context that is served */
    int block_size;
    int block_count; /* for all cache groups and states together; enough for one block of one sequence */
    struct cache_groups cache_groups;
    size_t weight_bytes;
    size_t kv_bytes;
    size_t block_bytes;
    bool kv_fp8;
    int pooled_size; /* the outputs of its pooling head, such as scores; 0 for a model that generates */
    /* A text is scored at its last token that is not this one, or at its first if there is no other. -1 for
     * a value head, or a classifier without one. */
    int score_pad_token;
    enum quantization_method quantization; /* as published, or as done at load */
    const struct adapter_list *adapters;   /* spans that name none must name its `merged` one */
    /* Which model this is: the config, the weights as published, and the merged adapter. No named adapter, no
     * device and no setting of the worker's is in it. */
    struct digest checkpoint;
    /* All else that decides a logit's bits: the device, its kernels' version, and the types that weights,
     * operands and KV are rounded to. Workers give the same bits if both digests are equal. */
    struct digest arithmetic;
    /* The checkpoint and those types, without the device: what block hashes and Redis name. */
    struct digest fingerprint;
};

/* The length of the longest sequence that the KV pool can run. */
static inline int model_info_kv_tokens(const struct model_info *info) {
    return cache_groups_longest(&info->cache_groups, info->block_count) * info->block_size;
}

struct model;

/* About what the weights will take on the device, or a little less. Of the settings, only `quantization`
 * and whether there is an `experts_on_cpu` count. */
size_t model_device_bytes(const struct model_config *config, const struct model_settings *settings);

/* The back end is a fresh one, and outlives the model. It holds this model's pool, activations and graphs
 * alone: a second model on the same device takes a back end of its own. */
struct model *model_load(struct backend *backend, const struct checkpoint_source *source,
                         const struct model_config *config, const struct model_settings *settings,
                         struct error *error);
void model_free(struct model *model);

const struct model_info *model_info(const struct model *model);
struct backend *model_backend(const struct model *model);
struct kv_pool *model_kv_pool(const struct model *model);

/* Submits the forward pass, which leaves the logits or scores of the batch's output rows in model_logits. */
void model_submit_forward(struct model *model, const struct batch *batch);
struct activation *model_logits(const struct model *model);
