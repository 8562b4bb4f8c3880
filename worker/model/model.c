#include "model/model.h"

#include "base/memory.h"
#include "model/cache_plan.h"
#include "model/fingerprint.h"
#include "model/forward.h"
#include "model/loader.h"

enum {
    MIN_BLOCK_SIZE = 16,
    MAX_BLOCK_SIZE = 256,
    MIB = 1 << 20,
    STATES_DIVISOR =
        2, /* by default, the states of running sequences take at most this fraction of the pool */
};

struct model {
    struct backend *backend;
    struct model_info info;
    struct weights weights;
    struct forward forward;
    struct adapter_list adapters;
    struct host_experts *host_experts;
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

static bool make_pool(struct model *model, const struct model_settings *settings, struct error *error) {
    struct backend *backend = model->backend;
    struct model_info *info = &model->info;
    const struct cache_plan plan = cache_plan_make(&info->config, settings);
    for (int i = 0; i < info->config.layer_count; i++) {
        cache_plan_assign(&plan, i, &model->forward.layers[i]);
    }
    info->cache_groups = plan.groups;
    size_t block_bytes = info->block_bytes = plan.layout.block_bytes;
    size_t least_bytes = block_bytes * ((size_t)plan.groups.count + plan.groups.state_blocks);
    size_t bytes = settings->kv_bytes > 0 ? settings->kv_bytes
                                          : backend->ops->kv_budget_bytes(backend, plan.groups.count - 1);
    if (bytes < least_bytes) {
        return error_set(
            error, ERROR_SETUP, "the KV cache has no room for one block%s; give --kv-cache-mib at least %zu",
            plan.groups.state_blocks > 0 ? " and one recurrent state" : "", howmany(least_bytes, MIB));
    }
    /* Token counts are ints everywhere. */
    info->block_count = (int)MIN(bytes / block_bytes, (size_t)(INT32_MAX / info->block_size));
    info->kv_bytes = info->block_count * block_bytes;
    if (settings->fits_spans && plan.groups.state_blocks > 0) {
        int fitting = info->block_count / STATES_DIVISOR / plan.groups.state_blocks;
        info->limits.spans = MIN(info->limits.spans, MAX(fitting, 1));
    }
    model->forward.pool = backend->ops->new_kv_pool(backend, &plan.layout, info->block_count, error);
    return model->forward.pool != NULL;
}

struct estimate {
    enum quantization_method method;
    bool experts_on_cpu;
    size_t bytes;
};

static bool add_to_estimate(void *context, const struct weight_mapping *mapping, struct error *error) {
    (void)error;
    struct estimate *estimate = context;
    const struct role_traits *traits = &ROLE_TRAITS[mapping->role];
    if (!traits->with_experts || !estimate->experts_on_cpu) {
        enum dtype dtype = LINEAR_FORMATS[traits->quantizable ? estimate->method : QUANTIZATION_NONE]->dtype;
        for (int i = 0; i < weight_mapping_part_count(mapping); i++) {
            estimate->bytes += dtype_bytes(dtype, mapping->columns) * weight_mapping_part(mapping, i).rows;
        }
    }
    return true;
}

size_t model_device_bytes(const struct model_config *config, const struct model_settings *settings) {
    struct estimate estimate = {config->scheme.published ? config->scheme.published : settings->quantization,
                                settings->experts_on_cpu != NULL};
    bool has_head = !config->tied_embeddings && config->labels == 0;
    const struct naming naming = {"", has_head ? "" : NULL, config->family->experts};
    struct weights weights;
    weights_init(&weights, config);
    weight_mappings_visit(&weights, config, &naming, add_to_estimate, &estimate, NULL);
    weights_free(&weights);
    return estimate.bytes;
}

/* Fits the model's copy of the config to the settings. */
static bool fill_info(struct model_info *info, const struct model_settings *settings, struct error *error) {
    struct model_config *config = &info->config;
    if (!check_settings(settings, config, error) ||
        !quantization_scheme_request(&config->scheme, settings->quantization, error)) {
        return false;
    }
    if (model_config_uses_long_rope(config, settings->limits.positions)) {
        config->ropes[ROPE_GLOBAL] = config->long_rope;
    }
    info->limits = settings->limits;
    info->block_size = settings->block_size;
    info->kv_fp8 = settings->kv_fp8;
    info->quantization = model_config_quantization(config);
    return true;
}

/* `cpu` is NULL unless it takes the experts. */
static bool load_weights(struct model *model, const struct checkpoint_source *source,
                         const struct model_config *published, const struct model_settings *settings,
                         struct backend *cpu, struct error *error) {
    struct backend *backend = model->backend;
    struct model_info *info = &model->info;
    struct weights *weights = &model->weights;
    struct weight_plan plan = {0};
    struct loaded_weights loaded;
    const struct placement placement = {backend, cpu ? cpu : backend, settings->mapped != NULL};
    weights_init(weights, &info->config);
    bool done = weight_plan_make(&plan, weights, source, &info->config, settings, error) &&
                (loader_run(&loaded, &plan, &info->config, &placement, error) ||
                 error_prefix(error, "%s", source->path)) &&
                weights_load_frequencies(weights, backend, &info->config, error);
    if (done) {
        weights->head.weight = plan.ties_head ? weights->embeddings : weights->head.weight;
        model->adapters = *adapters_list(plan.adapters);
        info->pooled_size = plan.scores ? weights->head_outputs : 0;
        info->score_pad_token = plan.scores && !plan.value_head ? info->config.pad_token : -1;
        info->weight_bytes = loaded.bytes + model->adapters.bytes;
        fingerprint_model(info, published, &loaded.digests, backend, cpu);
    }
    if (settings->mapped) {
        *settings->mapped = plan;
    } else {
        weight_plan_free(&plan);
    }
    return done;
}

static bool prepare_steps(struct model *model, struct backend *cpu, struct error *error) {
    struct backend *backend = model->backend;
    const struct model_info *info = &model->info;
    int rows = info->limits.rows;
    if (cpu && cpu->ops->reserve(cpu, &(struct step_limits){rows, 1, rows}, error)) {
        model->host_experts = host_experts_new(cpu, &info->config, rows, error);
    }
    return (!cpu || model->host_experts) && backend->ops->reserve(backend, &info->limits, error) &&
           forward_prepare(&model->forward, backend, &info->config, &model->weights, model->host_experts,
                           error);
}

struct model *model_load(struct backend *backend, const struct checkpoint_source *source,
                         const struct model_config *config, const struct model_settings *settings,
                         struct error *error) {
    struct model *model = memory_new(1, sizeof *model);
    model->backend = backend;
    model->info.config = *config;
    model->info.device = backend->device;
    model->info.medium = backend->medium;
    model->info.adapters = &model->adapters;
    struct backend *cpu = host_experts_can_serve(backend, config) ? settings->experts_on_cpu : NULL;
    if (!fill_info(&model->info, settings, error) ||
        !load_weights(model, source, config, settings, cpu, error) || !prepare_steps(model, cpu, error) ||
        !make_pool(model, settings, error)) {
        model_free(model);
        return NULL;
    }
    return model;
}

void model_free(struct model *model) {
    if (!model) {
        return;
    }
    if (model->host_experts) {
        /* A pass that is still queued calls into them. */
        struct error ignored;
        model->backend->ops->finish_copies(model->backend, &ignored);
        host_experts_free(model->host_experts);
    }
    weights_free(&model->weights);
    free(model);
}

const struct model_info *model_info(const struct model *model) {
    return &model->info;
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
