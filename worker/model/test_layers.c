#include "model/test_layers.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "model/random_weights.h"

enum {
    WINDOW = 100,
    SHORT_VOCABULARY = 256,
};

static void add_layer(struct test_layers *layers, const struct model_config *config,
                      struct layer_config layer, struct quantization_scheme scheme) {
    assert(layers->count < MOST_TEST_LAYERS);
    layer.mixer.window = MIN(layer.mixer.window, WINDOW);
    /* Sharper attention over random keys would magnify rounding. */
    layer.mixer.scale = 1 / sqrtf((float)layer.mixer.head_size);
    struct model_config *small = &layers->subjects[layers->count].config;
    *small = *config;
    small->layer_count = 1;
    small->layers[0] = layer;
    small->position_count = PROMPT_ROWS;
    small->context_length = PROMPT_ROWS;
    small->scheme = scheme;
    /* The head is the same after any layer, and is the largest matrix. */
    if (layers->count > 0) {
        small->vocabulary_size = SHORT_VOCABULARY;
    }
    layers->references[layers->count++].config = *small;
}

/* One for each distinct description. A published checkpoint may leave any matrix unquantized, and only its
 * tensors say which. So each kind of MLP is also tried in a layer without quantization. */
static void choose_layers(struct test_layers *layers, const struct model_config *config,
                          enum quantization_method at_load) {
    struct quantization_scheme scheme = config->scheme;
    scheme.at_load = at_load;
    for (int i = 0; i < config->layer_count; i++) {
        const struct layer_config *layer = &config->layers[i];
        bool is_new = true;
        bool has_new_mlp = true;
        for (const struct layer_config *earlier = config->layers; earlier < layer; earlier++) {
            /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding */
            is_new &= memcmp(earlier, layer, sizeof *layer) != 0;
            has_new_mlp &= earlier->mlp.kind != layer->mlp.kind;
        }
        if (is_new) {
            add_layer(layers, config, *layer, scheme);
        }
        if (has_new_mlp && scheme.published) {
            add_layer(layers, config, *layer, (struct quantization_scheme){0});
        }
    }
}

static bool load(struct test_layer *layers, int count, struct random_placement placement, uint32_t seed,
                 struct error *error) {
    bool loaded = true;
    for (int i = 0; loaded && i < count; i++) {
        layers[i].backend = placement.backend;
        layers[i].adapter = placement.adapter;
        loaded = random_weights_load(&layers[i].weights, &placement, &layers[i].config,
                                     seed * MOST_TEST_LAYERS + i, error);
    }
    return loaded;
}

/* The layers are on one back end, and take turns with its pool. Sliding ones are in a second cache group. */
static bool prepare(struct test_layer *layers, int count, struct host_experts *host, bool kv_fp8,
                    struct error *error) {
    struct backend *backend = layers->backend;
    bool ready =
        backend->ops->reserve(backend, &(struct step_limits){PROMPT_ROWS, MOST_COPIES, PROMPT_ROWS}, error);
    for (struct test_layer *layer = layers; ready && layer < layers + count; layer++) {
        ready = forward_prepare(&layer->forward, backend, &layer->config, &layer->weights, host, error);
    }
    struct kv_shape shape = model_kv_shape(
        &layers->config, &(struct model_settings){.block_size = TEST_BLOCK_SIZE, .kv_fp8 = kv_fp8});
    shape.windowed_groups = 1;
    struct kv_pool *pool =
        ready ? backend->ops->new_kv_pool(backend, &shape, PREFIX_BLOCKS + MOST_COPIES, error) : NULL;
    for (int i = 0; i < count; i++) {
        layers[i].forward.pool = pool;
        layers[i].forward.kv_layers[0] = layers[i].config.layers[0].mixer.window > 0;
    }
    return pool != NULL;
}

struct test_layers *test_layers_new(struct backend *subject, struct backend *reference,
                                    const struct model_config *config, const struct model_settings *settings,
                                    uint32_t seed, struct error *error) {
    struct test_layers *layers = memory_new(1, sizeof *layers);
    choose_layers(layers, config, settings->quantization);
    int count = layers->count;
    int adapter = settings->adapters.module_count > 0 || settings->adapters.directory ? 1 : 0;
    /* The reference is idle while the subject runs, so it can also be the subject's host. */
    bool needs_host = settings->experts_on_cpu && host_experts_can_serve(subject, config);
    const struct random_placement ours = {subject, needs_host ? reference : subject, adapter};
    const struct random_placement theirs = {reference, reference, adapter};
    bool ready = load(layers->subjects, count, ours, seed, error) &&
                 load(layers->references, count, theirs, seed, error) &&
                 prepare(layers->references, count, NULL, settings->kv_fp8, error);
    if (ready && needs_host) {
        layers->host = host_experts_new(reference, config, PROMPT_ROWS, error);
        ready = layers->host != NULL;
    }
    if (!ready || !prepare(layers->subjects, count, layers->host, settings->kv_fp8, error)) {
        test_layers_free(layers);
        return NULL;
    }
    return layers;
}

void test_layers_free(struct test_layers *layers) {
    for (int i = 0; i < layers->count; i++) {
        weights_free(&layers->subjects[i].weights);
        weights_free(&layers->references[i].weights);
    }
    host_experts_free(layers->host);
    free(layers);
}
