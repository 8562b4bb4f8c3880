#include "model/model.h"

#include "base/memory.h"
#include "model/forward.h"

enum {
    MIN_BLOCK_SIZE = 16,
    MAX_BLOCK_SIZE = 256,
    MIB = 1 << 20,
};

struct model {
    struct backend *backend;
    struct model_facts facts;
    struct weights weights;
    struct forward forward;
    struct adapter_list adapters;
};

static bool check_settings(const struct model_settings *settings, const struct model_config *config,
                           struct error *error) {
    int block_size = settings->block_size;
    if (block_size < MIN_BLOCK_SIZE || block_size > MAX_BLOCK_SIZE || !powerof2(block_size)) {
        return error_set(error, ERROR_SETUP, "--block-size must be a power of two from %d to %d",
                         MIN_BLOCK_SIZE, MAX_BLOCK_SIZE);
    }
    if (settings->limits.rows < 1 || settings->limits.spans < 1) {
        return error_set(error, ERROR_SETUP,
                         "--max-num-batched-tokens and --max-num-seqs must be at least 1");
    }
    if (settings->limits.positions < 1 || settings->limits.positions > config->context_length) {
        return error_set(error, ERROR_SETUP, "--max-model-len must be from 1 to %d, this model's context",
                         config->context_length);
    }
    return true;
}

static bool make_pool(struct model *model, size_t wanted_bytes, struct error *error) {
    struct backend *backend = model->backend;
    struct model_facts *facts = &model->facts;
    const struct kv_shape shape = {
        .layers = facts->config.layers,
        .query_heads = facts->config.query_heads,
        .kv_heads = facts->config.kv_heads,
        .head_size = facts->config.head_size,
        .block_size = facts->block_size,
    };
    facts->kv_shape = shape;
    size_t block_bytes = kv_block_bytes(&shape);
    size_t bytes = wanted_bytes > 0 ? wanted_bytes : backend->ops->kv_budget_bytes(backend);
    if (bytes < block_bytes) {
        return error_set(error, ERROR_SETUP,
                         "the KV cache has no room for one block; give --kv-cache-mib at least %zu",
                         howmany(block_bytes, MIB));
    }
    /* Token counts are ints everywhere. */
    facts->block_count = (int)MIN(bytes / block_bytes, (size_t)(INT32_MAX / facts->block_size));
    facts->kv_bytes = facts->block_count * block_bytes;
    model->forward.pool = backend->ops->new_kv_pool(backend, &shape, facts->block_count, error);
    return model->forward.pool != NULL;
}

/* The tensors' shapes, which the weights' digest has, imply the config's other sizes. */
static struct digest fingerprint(const struct model *model) {
    const struct model_config *config = &model->facts.config;
    const int32_t settings[] = {
        config->layers,         config->head_size,       config->context_length,
        config->attention_bias, config->tied_embeddings, model->backend->operand,
    };
    struct digester *digester = digester_new();
    digester_add_field(digester, "settings", settings, sizeof settings);
    digester_add_field(digester, "epsilon", &config->norm_epsilon, sizeof config->norm_epsilon);
    digester_add_field(digester, "frequencies", config->rotary_frequencies,
                       config->head_size / 2 * sizeof(float));
    digester_add_field(digester, "weights", &model->weights.digest, sizeof model->weights.digest);
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

size_t model_device_bytes(const struct model_config *config, const struct model_settings *settings) {
    size_t heads = 2 * ((size_t)config->query_heads + config->kv_heads);
    size_t layer_rows = heads * config->head_size + 3 * (size_t)config->intermediate_size;
    size_t table_rows = (size_t)config->vocabulary_size * (config->tied_embeddings ? 1 : 2);
    return (config->layers * layer_rows + table_rows) * config->hidden_size *
           (settings->quantization ? 1 : 2);
}

struct model *model_load(struct backend *backend, const char *directory, const struct model_config *config,
                         const struct model_settings *settings, struct error *error) {
    struct model *model = memory_new(1, sizeof *model);
    model->backend = backend;
    model->facts.config = *config;
    model->facts.adapters = &model->adapters;
    model->facts.limits = settings->limits;
    model->facts.block_size = settings->block_size;
    if (!check_settings(settings, config, error) ||
        !weights_load(&model->weights, backend, directory, config, error) ||
        !backend->ops->reserve(backend, &settings->limits, error) ||
        !forward_prepare(&model->forward, backend, &model->facts.config, &model->weights, error) ||
        !make_pool(model, settings->kv_bytes, error)) {
        model_free(model);
        return NULL;
    }
    model->facts.weight_bytes = model->weights.bytes;
    model->facts.fingerprint = fingerprint(model);
    return model;
}

void model_free(struct model *model) {
    if (model) {
        weights_free(&model->weights);
        free(model);
    }
}

const struct model_facts *model_facts(const struct model *model) {
    return &model->facts;
}

struct backend *model_backend(const struct model *model) {
    return model->backend;
}

struct kv_pool *model_kv_pool(const struct model *model) {
    return model->forward.pool;
}

void model_submit_forward(struct model *model, const struct batch *batch) {
    model->backend->ops->submit_forward(model->backend, batch, forward_run, &model->forward);
}

struct activation *model_logits(const struct model *model) {
    return model->forward.logits;
}
