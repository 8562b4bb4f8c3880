/* Times typical steps of a model on the CPU back end, without the engine: the best of several tries, as a
 * rate of bytes and of operations to hold against `ceilings`. The sequences take turns at any adapters.
 *
 *     time_steps [OPTIONS] MODEL_FOLDER [ISA [STEP...]]
 *
 * An empty ISA is the fastest one.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "hub/hub.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/forward_rig.h"
#include "tests/support/model_options.h"

enum {
    BLOCK_SIZE = 16,
    MAX_SEQUENCES = 32,
    MAX_POSITIONS = 4096,
    TABLE_BLOCKS = MAX_POSITIONS / BLOCK_SIZE,
    TIMING_US = 1000 * 1000
};

/* Each sequence has `context` positions computed, and computes `rows` more. */
struct scene {
    const char *name;
    int sequences;
    int shared; /* of the context, in blocks that every second sequence has in common */
    int context;
    int rows;
};

static const struct scene SCENES[] = {
    {"single", 1, 0, 192, 1}, {"long", 1, 0, 4000, 1},       {"few", 8, 0, 300, 1},
    {"chat", 32, 0, 300, 1},  {"prefix", 32, 1536, 1616, 1}, {"prefill", 1, 0, 0, 2048},
};

struct stage {
    struct model *model;
    int32_t blocks[MAX_CACHE_GROUPS][MAX_SEQUENCES * TABLE_BLOCKS];
    int32_t tokens[MAX_POSITIONS];
    int32_t *state_blocks; /* one state for each sequence, at the end of the pool */
};

/* Computes positions `first` to `end` of `count` sequences, in as few steps as fit. */
static void compute(struct stage *stage, int first_sequence, int count, int first, int end) {
    struct backend *backend = model_backend(stage->model);
    int chunk = model_info(stage->model)->limits.rows / count;
    int adapters = model_info(stage->model)->adapters->count;
    int state_blocks = model_info(stage->model)->cache_groups.state_blocks;
    for (int position = first; position < end; position += chunk) {
        int rows = MIN(chunk, end - position);
        struct span spans[MAX_SEQUENCES];
        int32_t outputs[MAX_SEQUENCES];
        struct sample_row samples[MAX_SEQUENCES];
        for (int i = 0; i < count; i++) {
            spans[i] = (struct span){i * rows, rows, position, (first_sequence + i) * TABLE_BLOCKS};
            spans[i].adapter = adapters > 0 ? 1 + (first_sequence + i) % adapters : 0;
            spans[i].state_out = (first_sequence + i) * state_blocks;
            spans[i].state_in = position > 0 ? spans[i].state_out : NO_STATE;
            spans[i].state_rows = rows;
            outputs[i] = (i + 1) * rows - 1;
            samples[i] = (struct sample_row){.sampling.top_logprobs = NO_LOGPROBS};
        }
        int output_count = position + rows == end ? count : 0;
        struct batch batch = {stage->tokens,
                              count * rows,
                              spans,
                              count,
                              stage->blocks[0],
                              COUNT_OF(stage->blocks[0]),
                              outputs,
                              output_count,
                              stage->state_blocks,
                              MAX_SEQUENCES * state_blocks};
        struct sample_result results[MAX_SEQUENCES];
        struct error error;
        model_submit_forward(stage->model, &batch);
        backend->ops->submit_sample(backend, model_logits(stage->model), samples, output_count);
        backend->ops->wait(backend, results, &error);
    }
}

static void set_scene(struct stage *stage, const struct scene *scene) {
    int next_block = 0;
    for (int sequence = 0; sequence < scene->sequences; sequence++) {
        int cached = sequence >= 2 ? scene->shared : 0;
        for (int group = 0; group < model_info(stage->model)->cache_groups.count; group++) {
            int32_t *table = stage->blocks[group] + sequence * TABLE_BLOCKS;
            for (int i = 0; i * BLOCK_SIZE < scene->context + scene->rows; i++) {
                table[i] = i * BLOCK_SIZE < cached ? table[i - 2 * TABLE_BLOCKS] : next_block++;
            }
        }
        compute(stage, sequence, 1, cached, scene->context);
    }
}

static void report(const struct model_info *info, const struct scene *scene, double seconds) {
    const struct model_config *config = &info->config;
    const struct layer_config *layer = config->layers;
    double query_width = layer->mixer.query_heads * layer->mixer.head_size;
    double key_width = layer->mixer.kv_heads * layer->mixer.head_size;
    double in_layers = (double)config->layer_count * config->hidden_size *
                       (2 * query_width + 2 * key_width + 3.0 * layer->mlp.size);
    double in_head = (double)config->vocabulary_size * config->hidden_size;
    double rows = scene->sequences * scene->rows;
    double seen = scene->context + (scene->rows + 1) / 2.0;
    /* After the last layer's attention, the model goes on with the output rows alone. */
    double in_tail = config->hidden_size * (query_width + 3.0 * layer->mlp.size);
    double matmuls = rows * (in_layers - in_tail) + scene->sequences * (in_tail + in_head);
    double operations = 2 * matmuls + 4 * rows * seen * query_width * config->layer_count;
    double positions = scene->sequences * (scene->context + scene->rows - scene->shared) + 2 * scene->shared;
    double bytes = (double)info->weight_bytes - (config->tied_embeddings ? 0 : 2 * in_head) +
                   positions * (double)info->block_bytes * info->cache_groups.count / BLOCK_SIZE;
    printf("%-8s %9.3f ms %8.1f tokens/s %6.1f GB/s %7.1f GFLOP/s\n", scene->name, seconds * 1e3,
           rows / seconds, bytes / seconds * 1e-9, operations / seconds * 1e-9);
}

static void time_scene(struct stage *stage, const struct scene *scene) {
    set_scene(stage, scene);
    int64_t best_us = INT64_MAX;
    int64_t end_us = clock_monotonic_us() + TIMING_US;
    for (int tries = 0; tries < 3 || clock_monotonic_us() < end_us; tries++) {
        int64_t start_us = clock_monotonic_us();
        compute(stage, 0, scene->sequences, scene->context, scene->context + scene->rows);
        int64_t took_us = clock_monotonic_us() - start_us;
        best_us = MIN(best_us, took_us);
    }
    report(model_info(stage->model), scene, (double)best_us * 1e-6);
}

static struct model *load(struct backend *backend, const char *folder, const struct model_options *options,
                          struct error *error) {
    struct model_config config;
    struct checkpoint_source *source = hub_resolve(&(struct hub_request){folder, .offline = true}, error);
    if (!source || !model_config_read(&config, source, error)) {
        return NULL;
    }
    struct model_settings settings = model_options_settings(options);
    settings.limits = (struct step_limits){backend->suggested.rows, MAX_SEQUENCES, MAX_POSITIONS};
    settings.block_size = BLOCK_SIZE;
    settings.kv_bytes = forward_rig_kv_bytes(&config, &settings, MAX_SEQUENCES, TABLE_BLOCKS * BLOCK_SIZE);
    int64_t start_ms = clock_monotonic_ms();
    struct model *model = model_load(backend, source, &config, &settings, error);
    source->ops->close(source);
    if (model) {
        printf("%s: loaded %zu bytes in %d ms\n", backend->description, model_info(model)->weight_bytes,
               (int)(clock_monotonic_ms() - start_ms));
        fflush(stdout);
    }
    return model;
}

static bool is_wanted(const struct scene *scene, const struct option_list *arguments) {
    bool wanted = arguments->count <= 2;
    for (size_t i = 2; i < arguments->count; i++) {
        wanted = wanted || strcmp(arguments->items[i], scene->name) == 0;
    }
    return wanted;
}

static bool time_scenes(const struct option_list *arguments, const struct model_options *options,
                        struct error *error) {
    if (arguments->count == 0) {
        return error_set(error, ERROR_SETUP, "name a model's folder");
    }
    bool has_isa = arguments->count > 1 && arguments->items[1][0] != '\0';
    struct cpu_settings settings = {.isa = has_isa ? arguments->items[1] : NULL};
    struct backend *backend = cpu_backend_new(&settings, error);
    struct stage stage = {.model = backend ? load(backend, arguments->items[0], options, error) : NULL};
    if (!stage.model) {
        return false;
    }
    const struct model_info *info = model_info(stage.model);
    stage.state_blocks = memory_new(MAX_SEQUENCES, info->cache_groups.state_blocks * sizeof(int32_t));
    for (int i = 0; i < MAX_SEQUENCES * info->cache_groups.state_blocks; i++) {
        stage.state_blocks[i] = info->block_count - 1 - i;
    }
    for (int i = 0; i < MAX_POSITIONS; i++) {
        stage.tokens[i] = i * 7919 % info->config.vocabulary_size;
    }
    for (size_t i = 0; i < COUNT_OF(SCENES); i++) {
        if (is_wanted(&SCENES[i], arguments)) {
            time_scene(&stage, &SCENES[i]);
        }
    }
    free(stage.state_blocks);
    model_free(stage.model);
    backend->ops->destroy(backend);
    return true;
}

int main(int argc, char **argv) {
    (void)argc;
    struct model_options model = {0};
    const struct option_table table = model_options_table(&model);
    const struct program program = {"time_steps",
                                    "[OPTIONS] MODEL_FOLDER [PATH [STEP...]]",
                                    "Times typical steps.",
                                    &table,
                                    1,
                                    .max_arguments = 2 + COUNT_OF(SCENES)};
    struct options options = {0};
    struct error error = {0};
    enum options_result result = options_read(&options, &program, argv + 1, &error);
    bool failed =
        result == OPTIONS_RUN ? !time_scenes(&options.arguments, &model, &error) : result == OPTIONS_FAILED;
    if (failed) {
        fprintf(stderr, "time_steps: %s\n", error.message);
    }
    options_free(&options);
    return failed;
}
