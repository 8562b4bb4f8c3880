#include "model/fingerprint.h"

#include <string.h>

#include "base/memory.h"
#include "model/families/family.h"

static void add_rope(struct digester *digester, const struct rope *rope) {
    digester_add_field(digester, "magnitude", &rope->magnitude, sizeof rope->magnitude);
    digester_add_field(digester, "frequencies", rope->frequencies, rope->count * sizeof(float));
}

/* These need neither the newer settings nor the newer kernels, and their digests have neither. */
static bool is_older_family(const struct family *family) {
    static const char *const TYPES[] = {"llama",       "mistral",   "qwen2",       "qwen3",
                                        "gemma3_text", "phi3",      "opt",         "gpt2",
                                        "mixtral",     "qwen3_moe", "deepseek_v2", "deepseek_v3"};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (strcmp(TYPES[i], family->model_type) == 0) {
            return true;
        }
    }
    return false;
}

/* Zeros at the end are left out. So a list can grow by a value that is 0 in the models that already run. */
static void add_values(struct digester *digester, const char *tag, const double *values, size_t count) {
    while (count > 0 && values[count - 1] == 0) {
        count--;
    }
    digester_add_field(digester, tag, values, count * sizeof *values);
}

#define ADD_VALUES(digester, tag, ...)                                                                       \
    add_values(digester, tag, (const double[]){__VA_ARGS__},                                                 \
               sizeof((const double[]){__VA_ARGS__}) / sizeof(double))

/* As they were read, so that it does not matter how config.json spells them. */
static void add_newer_settings(struct digester *digester, const struct model_config *config) {
    const struct multipliers *times = &config->multipliers;
    const struct gate_clamp *clamp = &config->gate_clamp;
    ADD_VALUES(digester, "model", times->embeddings, times->branches, times->logits, times->logit_cap,
               config->post_norm_epsilon, config->query_scaling.beta, config->query_scaling.period,
               config->gating.epsilon, clamp->limit, clamp->alpha, clamp->up_offset,
               config->streams.iterations, config->streams.epsilon);
    for (int i = 0; i < config->ngrams.count; i++) {
        const struct ngram_hash *hash = &config->ngrams.hashes[i];
        ADD_VALUES(digester, "n-grams", hash->size, hash->heads, hash->separator,
                   (double)hash->multipliers[0], (double)hash->head_rows[0]);
    }
    for (int i = 0; i < config->layer_count; i++) {
        const struct mixer_config *mixer = &config->layers[i].mixer;
        const struct indexer_config *indexer = &mixer->indexer;
        const struct recurrent_config *recurrent = &mixer->recurrent;
        ADD_VALUES(digester, "attention", mixer->query_heads, mixer->head_size, mixer->window, mixer->scale,
                   mixer->rope, mixer->rope_size, mixer->mla.nope_size, mixer->gqa.qk_norm, mixer->gqa.kv,
                   mixer->gqa.kv_source, mixer->gqa.norms_values);
        ADD_VALUES(digester, "sparse", indexer->chosen, indexer->is_shared, indexer->keys.stride,
                   mixer->compressor.stride, mixer->output_groups, mixer->entry_rope);
        ADD_VALUES(digester, "recurrent", recurrent->scan.key_heads, recurrent->scan.tiled, recurrent->gate);
        ADD_VALUES(digester, "mlp", config->layers[i].mlp.choice);
    }
}

/* The family implies its traits, and the tensors' shapes imply the other sizes. What this adds for a model
 * that already runs must not change. */
static void add_config(struct digester *digester, const struct model_config *config) {
    const struct mixer_config *mixer = &config->layers[0].mixer;
    const struct gating *gating = &config->gating;
    const double settings[] = {
        config->layer_count,   mixer->head_size,    config->context_length, config->tied_embeddings,
        config->norm_epsilon,  mixer->scale,        config->sliding_window, mixer->query_heads,
        mixer->mla.nope_size,  gating->chosen,      gating->scoring,        gating->groups,
        gating->chosen_groups, gating->group_top_k, gating->normalize,      gating->scale,
    };
    uint8_t kinds[MAX_LAYERS][2];
    for (int i = 0; i < config->layer_count; i++) {
        kinds[i][0] = config->layers[i].mixer.window > 0;
        kinds[i][1] = config->layers[i].mlp.kind;
    }
    const char *type = config->wrapper ? config->wrapper->model_type : config->family->model_type;
    digester_add_field(digester, "family", type, strlen(type));
    if (!is_older_family(config->family)) {
        add_newer_settings(digester, config);
    }
    digester_add_field(digester, "settings", settings, sizeof settings);
    digester_add_field(digester, "layers", kinds, config->layer_count * sizeof *kinds);
    for (int use = 0; use < ROPE_USE_COUNT; use++) {
        add_rope(digester, &config->ropes[use]);
    }
}

static void add_merged_adapter(struct digester *digester, const struct adapter_list *adapters) {
    if (adapters->merged > 0) {
        const struct digest *merged = &adapters->items[adapters->merged - 1].digest;
        digester_add_field(digester, "adapter", merged, sizeof *merged);
    }
}

/* Streams and KV events in Kafka name this digest, so what it covers cannot change. */
static void add_fingerprint(struct digester *digester, const struct model_info *info,
                            const struct digest *weights, enum dtype operand, bool experts_on_cpu) {
    const int32_t device[] = {operand, experts_on_cpu};
    add_config(digester, &info->config);
    digester_add_field(digester, "device", device, sizeof device);
    digester_add_field(digester, "weights", weights, sizeof *weights);
    if (info->kv_fp8) {
        digester_add_field(digester, "kv", "e4m3", strlen("e4m3"));
    }
    add_merged_adapter(digester, info->adapters);
}

static void add_backend(struct digester *digester, const char *tag, const struct backend *backend,
                        const struct model_config *config) {
    const int32_t operand = backend->operand;
    bool is_older = is_older_family(config->family) && model_config_quantization(config) <= QUANTIZATION_GPTQ;
    digester_add_field(digester, tag, backend->arithmetic, strcspn(backend->arithmetic, is_older ? ";" : ""));
    digester_add_field(digester, "operand", &operand, sizeof operand);
}

static void add_arithmetic(struct digester *digester, const struct model_info *info,
                           const struct backend *backend, const struct backend *experts) {
    const int32_t settings[] = {
        info->config.scheme.at_load,
        info->kv_fp8,
        model_config_uses_long_rope(&info->config, info->limits.positions),
    };
    digester_add_field(digester, "settings", settings, sizeof settings);
    add_backend(digester, "device", backend, &info->config);
    if (experts) {
        add_backend(digester, "experts", experts, &info->config);
    }
}

void fingerprint_model(struct model_info *info, const struct model_config *published,
                       const struct weight_digests *weights, const struct backend *backend,
                       const struct backend *experts) {
    struct digester *digester = digester_new();
    add_fingerprint(digester, info, &weights->loaded, backend->operand, experts != NULL);
    info->fingerprint = digester_finish(digester);

    add_config(digester, published);
    add_rope(digester, &published->long_rope);
    digester_add_field(digester, "weights", &weights->published, sizeof weights->published);
    add_merged_adapter(digester, info->adapters);
    info->checkpoint = digester_finish(digester);

    add_arithmetic(digester, info, backend, experts);
    info->arithmetic = digester_finish(digester);
    digester_free(digester);
}
