/* A model on a device: its weights, its scratch memory and its KV pool. One thread at a time. */
#pragma once

#include "base/digest.h"
#include "kernels/backend.h"
#include "model/config.h"

enum model_task {
    MODEL_TASK_AUTO, /* scores if the checkpoint is a classifier or has a value head */
    MODEL_TASK_GENERATE,
    MODEL_TASK_SCORE,
};

enum model_quantization {
    MODEL_QUANTIZATION_NONE, /* as the checkpoint is */
    MODEL_QUANTIZATION_INT8,
    MODEL_QUANTIZATION_FP8,
};

enum model_combination {
    MODEL_COMBINATION_SVD,
    MODEL_COMBINATION_LINEAR,
    MODEL_COMBINATION_CAT,
};

struct named_adapter {
    const char *name;
    const char *directory;
};

/* All after `block_size` may be left zero. Texts and lists are needed only while loading. */
struct model_settings {
    struct step_limits limits;
    int block_size;
    size_t kv_bytes; /* 0: the back end's budget */
    enum model_task task;
    enum model_quantization quantization;
    const struct named_adapter *adapters; /* served side by side */
    int adapter_count;
    const char *merged_adapters; /* a folder of adapters that become part of the model */
    enum model_combination combination;
    /* A fresh CPU back end, to hold and run the routed experts of a model on a GPU. It outlives the model. */
    struct backend *experts_on_cpu;
};

struct adapter_facts {
    const char *name;
    struct digest digest; /* of its content alone */
};

/* What the rest of the worker may know of a loaded model. What it points to lives as long as the model. */
struct model_facts {
    struct model_config config;
    struct step_limits limits; /* its positions are the context that is served */
    int block_size;
    int block_count; /* at least 1 */
    size_t weight_bytes;
    size_t kv_bytes;
    struct kv_shape kv_shape;
    int score_count;          /* 0 for a model that generates; otherwise the width of model_logits */
    const char *quantization; /* "none", "int8", "fp8", "awq" or "gptq" */
    const struct adapter_facts *adapters; /* a span's adapter n is the one at n - 1 */
    int adapter_count;
    /* Of all that decides the arithmetic, except `adapters`: equal KV for equal tokens and adapter. */
    struct digest fingerprint;
};

struct model;

/* About what the weights will take on the device, or a little less. Of the settings, only `quantization`
 * and whether there is an `experts_on_cpu` count. */
size_t model_device_bytes(const struct model_config *config, const struct model_settings *settings);

/* The back end outlives the model. */
struct model *model_load(struct backend *backend, const char *directory, const struct model_config *config,
                         const struct model_settings *settings, struct error *error);
void model_free(struct model *model);

const struct model_facts *model_facts(const struct model *model);
struct backend *model_backend(const struct model *model);
struct kv_pool *model_kv_pool(const struct model *model);

/* Submits the forward pass, which leaves the logits or scores of the batch's output rows in model_logits. */
void model_submit_forward(struct model *model, const struct batch *batch);
struct activation *model_logits(const struct model *model);
