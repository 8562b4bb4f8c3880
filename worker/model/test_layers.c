#include "model/test_layers.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/sampling.h"
#include "model/cache_plan.h"
#include "model/layers/indexer.h"
#include "model/weight_mapping.h"

/* ---- Random weights: the same on every back end, and quick to make at any size. ---- */

struct random_placement {
    struct backend *backend;
    struct backend *expert_backend;
    int adapter; /* unless 0, every matrix that can have an adapter gets terms under this number */
};

enum {
    DISTINCT_EXPERTS = 3, /* the others repeat these */
    ROW_SHIFT = 2,        /* whole bytes of every type */
    ADAPTER_RANK = 16,
    SAMPLED_ELEMENTS = 2048,
    MIDDLE_ZERO = 8, /* of 4 bits */
};

struct maker {
    const struct random_placement *placement;
    const struct model_config *config;
    uint64_t count; /* of the weights made so far, with the seed in its upper half */
};

/* From -1 to 1. */
static float random_unit(const struct maker *maker, size_t index) {
    return 2 * sampling_uniform(sampling_key(maker->count, 0, 0), (int32_t)index) - 1;
}

static int group_of(const struct quantization_scheme *scheme, enum dtype dtype, int columns) {
    int fixed = WEIGHT_FORMATS[dtype].group;
    int chosen = MAX(scheme->group, scheme->block_columns);
    return fixed > 0 ? fixed : MIN(chosen > 0 ? chosen : columns, columns);
}

static void fill_quantized(const struct maker *maker, struct host_matrix *matrix,
                           const struct linear_format *format, size_t count) {
    struct tensor *tensor = &matrix->tensor;
    uint8_t *bytes = matrix->elements;
    for (size_t i = 0; i < count; i++) {
        bytes[i] = format->self_test.random_byte((int)(random_unit(maker, i) * 127));
    }
    int group = group_of(&maker->config->scheme, format->dtype, tensor->columns);
    size_t scale_count = (size_t)tensor->rows * howmany(tensor->columns, group);
    float scale = 1 / (format->self_test.deviation * sqrtf((float)tensor->columns));
    matrix->scales = memory_new(scale_count, sizeof *matrix->scales);
    for (size_t i = 0; i < scale_count; i++) {
        matrix->scales[i] = math_from_bf16(math_to_bf16(scale * (float)(6 + i % 5) / 8));
    }
    if (WEIGHT_FORMATS[format->dtype].has_zeros) {
        matrix->zeros = memory_new(scale_count, 1);
        for (size_t i = 0; i < scale_count; i++) {
            matrix->zeros[i] = (uint8_t)(MIDDLE_ZERO - 1 + i % 3);
        }
    }
    if (maker->config->scheme.reordered) {
        matrix->columns = memory_new(tensor->columns, sizeof *matrix->columns);
        for (int i = 0; i < tensor->columns; i++) {
            matrix->columns[i] = tensor->columns - 1 - i;
        }
    }
    tensor->quantization = (struct quantization){group, matrix->scales, matrix->zeros, matrix->columns};
}

/* Each row is the one before it, moved along, so that a matrix of any size is made at once. */
static size_t count_elements(int rows, int columns) {
    return ROW_SHIFT * (size_t)rows + columns;
}

static struct host_matrix empty_matrix(enum dtype dtype, int rows, int columns) {
    uint16_t *values = memory_new(count_elements(rows, columns), sizeof *values);
    return (struct host_matrix){{values, dtype, rows, columns, ROW_SHIFT}, values};
}

static struct host_matrix plain_matrix(const struct maker *maker, int rows, int columns, float center,
                                       float spread) {
    struct host_matrix matrix = empty_matrix(DTYPE_BF16, rows, columns);
    uint16_t *values = matrix.elements;
    for (size_t i = 0; i < count_elements(rows, columns); i++) {
        values[i] = math_to_bf16(center + spread * random_unit(maker, i));
    }
    return matrix;
}

/* The spread that makes a matmul's outputs about as large as its inputs. */
static float neutral_spread(int columns) {
    return sqrtf(3.0F / (float)columns);
}

/* Here each row is moved along by a block. */
static struct host_matrix block_matrix(const struct maker *maker, enum dtype dtype, int rows, int columns) {
    const struct weight_format *format = &WEIGHT_FORMATS[dtype];
    size_t bytes =
        (size_t)(rows + howmany(MAX(columns, SAMPLED_ELEMENTS), format->block_size)) * format->block_bytes;
    uint8_t *blocks = memory_new(bytes, 1);
    for (size_t i = 0; i < bytes; i++) {
        blocks[i] = (uint8_t)(int)(128 + 128 * random_unit(maker, i));
    }
    for (size_t i = 0; i < bytes; i += format->block_bytes) {
        block_tame(blocks + i, dtype);
    }
    float sample[SAMPLED_ELEMENTS];
    tensor_read_row(sample, &(struct tensor){blocks, dtype, 1, SAMPLED_ELEMENTS}, 0);
    float squares = 0;
    for (int i = 0; i < SAMPLED_ELEMENTS; i++) {
        squares += sample[i] * sample[i];
    }
    float *scales = memory_new(rows, sizeof *scales);
    for (int row = 0; row < rows; row++) {
        scales[row] = sqrtf(SAMPLED_ELEMENTS / squares / (float)columns);
    }
    return (struct host_matrix){
        {blocks, dtype, rows, columns, format->block_size, {columns, scales}}, blocks, scales};
}

/* A GGUF file mixes types. These three take each of a GPU's kernels for them. */
static enum dtype gguf_type(const struct weight_mapping *mapping) {
    if (mapping->kind == WEIGHT_GATED) {
        return DTYPE_Q4_K;
    }
    return mapping->module_count > 1 ? DTYPE_IQ4_NL : DTYPE_Q6_K;
}

static struct host_matrix random_matrix(const struct maker *maker, const struct weight_mapping *mapping,
                                        int rows, int columns) {
    const struct quantization_scheme *scheme = &maker->config->scheme;
    enum quantization_method method = model_config_quantization(maker->config);
    bool is_plain = method == QUANTIZATION_NONE || !ROLE_TRAITS[mapping->role].quantizable ||
                    (ROLE_TRAITS[mapping->role].is_table && scheme->published && method != QUANTIZATION_GGUF);
    if (is_plain) {
        return plain_matrix(maker, rows, columns,
                            mapping->role == ROLE_NORM_SCALE || mapping->role == ROLE_PLAIN_SCALE ? 1 : 0,
                            mapping->kind == WEIGHT_VECTOR ? 0.5F : neutral_spread(columns));
    }
    enum dtype dtype = method == QUANTIZATION_GGUF ? gguf_type(mapping) : LINEAR_FORMATS[method]->dtype;
    if (WEIGHT_FORMATS[dtype].layout) {
        return block_matrix(maker, dtype, rows, columns);
    }
    struct host_matrix matrix = empty_matrix(dtype, rows, columns);
    fill_quantized(maker, &matrix, LINEAR_FORMATS[method], count_elements(rows, columns));
    return matrix;
}

/* One term on all outputs, half as large as the matrix's own result. */
static bool adapt(struct maker *maker, const struct weight_mapping *mapping, int outputs,
                  struct error *error) {
    struct backend *backend = maker->placement->backend;
    struct host_matrix a =
        plain_matrix(maker, ADAPTER_RANK, mapping->columns, 0, neutral_spread(mapping->columns));
    maker->count++;
    struct host_matrix b = plain_matrix(maker, outputs, ADAPTER_RANK, 0, neutral_spread(ADAPTER_RANK) / 2);
    maker->count++;
    bool loaded = backend->ops->load_adapter(backend, *mapping->destination, maker->placement->adapter,
                                             &(struct lora_term){0, a.tensor, b.tensor}, 1, error);
    host_matrix_free(&a);
    host_matrix_free(&b);
    return loaded;
}

static bool make_weight(void *context, const struct weight_mapping *mapping, struct error *error) {
    struct maker *maker = context;
    if (mapping->expert >= DISTINCT_EXPERTS) {
        *mapping->destination = mapping->destination[-DISTINCT_EXPERTS];
        return true;
    }
    int count = weight_mapping_part_count(mapping);
    struct host_matrix *matrices = memory_new(count, sizeof *matrices);
    struct tensor *parts = memory_new(count, sizeof *parts);
    int outputs = 0;
    for (int i = 0; i < count; i++, maker->count++) {
        int rows = weight_mapping_part(mapping, i).rows;
        outputs += rows;
        bool is_transposed = mapping->kind == WEIGHT_VECTOR || mapping->role == ROLE_KEY_HEADS;
        matrices[i] = is_transposed ? random_matrix(maker, mapping, mapping->columns, rows)
                                    : random_matrix(maker, mapping, rows, mapping->columns);
        parts[i] = matrices[i].tensor;
    }
    const struct role_traits *traits = &ROLE_TRAITS[mapping->role];
    const struct random_placement *placement = maker->placement;
    struct backend *backend = traits->with_experts ? placement->expert_backend : placement->backend;
    *mapping->destination = backend->ops->load_weight(backend, mapping->kind, parts, count, error);
    for (int i = 0; i < count; i++) {
        host_matrix_free(&matrices[i]);
    }
    free(matrices);
    free(parts);
    return *mapping->destination &&
           (placement->adapter == 0 || !traits->adaptable || adapt(maker, mapping, outputs, error));
}

/* Initializes and fills `weights`, which the caller frees, on failure too. Matrices have the type that the
 * config's scheme gives. The head is tied. */
static bool random_weights_load(struct weights *weights, const struct random_placement *placement,
                                const struct model_config *config, uint32_t seed, struct error *error) {
    struct maker maker = {placement, config, (uint64_t)seed << 32};
    weights_init(weights, config);
    if (!weight_mappings_visit(weights, config, &(struct naming){"", NULL, config->family->experts},
                               make_weight, &maker, error)) {
        return false;
    }
    weights->head.weight = weights->embeddings;
    return weights_load_frequencies(weights, placement->backend, config, error);
}

/* ---- The layers. ---- */

enum {
    WINDOW = 100,
    CHOSEN_KEYS = 24,
    SHORT_VOCABULARY = 256,
    SEED_STRIDE = 6,
};

static void add_layer(struct test_layers *layers, const struct model_config *config,
                      struct layer_config layer, struct quantization_scheme scheme) {
    if (layers->count == MOST_TEST_LAYERS) {
        return;
    }
    if (layer.mixer.gqa.kv == KV_STORED) {
        const struct layer_config *source = &config->layers[layer.mixer.gqa.kv_source];
        layer.mixer = source->mixer;
        layer.cache = source->cache;
    }
    indexer_isolate(&layer, CHOSEN_KEYS);
    layer.mixer.window = MIN(layer.mixer.window, WINDOW);
    for (struct kv_need *need = layer.cache.kv; need < layer.cache.kv + LAYER_KV_SLOTS; need++) {
        need->window = need->shape.query_heads > 0 ? MIN(need->window, WINDOW) : need->window;
    }
    /* Sharper attention over random keys would magnify rounding. */
    layer.mixer.scale = 1 / sqrtf((float)MAX(layer.mixer.head_size, 1));
    struct model_config *small = &layers->subjects[layers->count].config;
    *small = *config;
    small->layer_count = 1;
    small->layers[0] = layer;
    small->position_count = PROMPT_ROWS;
    small->context_length = PROMPT_ROWS;
    small->scheme = scheme;
    for (int head = 0; layer.ngram_table > 0 && head < MAX_NGRAM_HEADS; head++) {
        small->ngrams.hashes[layer.ngram_table - 1].head_rows[head] = SHORT_VOCABULARY + 2 * head + 1;
    }
    /* The head is the same after any layer, and is the largest matrix. */
    if (layers->count > 0) {
        small->vocabulary_size = MIN(config->vocabulary_size, SHORT_VOCABULARY);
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
                                     seed * SEED_STRIDE + i, error);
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
    struct model_config all = {.layer_count = count, .context_length = MAX_CONTEXT};
    for (int i = 0; i < count; i++) {
        all.layers[i] = layers[i].config.layers[0];
    }
    const struct cache_plan plan = cache_plan_make_two_groups(
        &all, &(struct model_settings){.block_size = TEST_BLOCK_SIZE, .kv_fp8 = kv_fp8});
    int block_count = 2 * GROUP_BLOCKS + TEST_STATES * plan.layout.state_blocks;
    struct kv_pool *pool =
        ready ? backend->ops->new_kv_pool(backend, &plan.layout, block_count, error) : NULL;
    for (int i = 0; i < count; i++) {
        layers[i].forward.pool = pool;
        layers[i].state_blocks = plan.layout.state_blocks;
        cache_plan_assign(&plan, i, &layers[i].forward.layers[0]);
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
