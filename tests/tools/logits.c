/* Reads int32 tokens, runs them as one or more sequences in one batch, and writes each sequence's f32 logits.
 * Linked with the emulator, it has a GPU. */
#include <stdio.h>

#include "base/log.h"
#include "base/memory.h"
#include "hub/hub.h"
#include "kernels/cuda/cuda.h"
#include "model/self_test.h"
#include "tests/support/forward_rig.h"
#include "tests/support/model_options.h"

enum {
    MAX_TOKENS = 8192,
    MAX_SEQUENCES = 16,
    CHUNK = 256,
    BLOCK_SIZE = 16,
};

enum action {
    ACTION_LOGITS,
    ACTION_ROPE,
    ACTION_FINGERPRINT,
    ACTION_SELF_TEST,
};

struct request {
    int action;
    int stride;
    struct option_list chunks;
    struct option_list adapters;
    int max_model_len;
    bool gpu;
    bool experts_on_cpu;
    struct model_options model;
    struct checkpoint_source *source;
};

#define AT(field) offsetof(struct request, field)

static const char *const ACTIONS[] = {"logits", "rope", "fingerprint", "self-test", NULL};

static const struct option_spec SPECS[] = {
    {"action", OPTION_CHOICE, AT(action), NULL, "rope is the frequencies, then the magnitude",
     .choices = ACTIONS},
    {"stride", OPTION_INTEGER, AT(stride), "N", "Between the positions that get logits", "1", 1, MAX_TOKENS},
    {"chunk", OPTION_LIST, AT(chunks), "ROWS", "A sequence's rows in each step"},
    {"adapter", OPTION_LIST, AT(adapters), "N", "A sequence's adapter; 0 is the base model"},
    {"max-model-len", OPTION_INTEGER, AT(max_model_len), "N", "The context", NULL, 1, MAX_CONTEXT},
    {"gpu", OPTION_SWITCH, AT(gpu), NULL, "Use the CUDA back end"},
    {"experts-on-cpu", OPTION_SWITCH, AT(experts_on_cpu), NULL, "Except for routed experts"},
};

static struct backend *new_backend(bool gpu, struct error *error) {
    if (!gpu) {
        return cpu_backend_new(&(struct cpu_settings){0}, error);
    }
    const struct cuda_settings settings = {0, DTYPE_BF16, .memory_share = 0.9, .quiet = true};
    return cuda_count_devices(error) > 0 ? cuda_backend_new(&settings, error) : NULL;
}

static void destroy(struct backend *backend) {
    if (backend) {
        backend->ops->destroy(backend);
    }
}

static int number_at(const struct option_list *list, size_t index, int otherwise) {
    return index < list->count ? (int)strtol(list->items[index], NULL, 10) : otherwise;
}

static void write_logits(struct model *model, struct scripted_sequence *sequences, int count) {
    const struct model_info *info = model_info(model);
    size_t size = (size_t)howmany(sequences->length, sequences->stride) * forward_rig_width(model);
    float *logits = memory_new(count * size, sizeof *logits);
    for (int i = 0; i < count; i++) {
        sequences[i].logits = logits + i * size;
        sequences[i].adapter = sequences[i].adapter > 0 ? sequences[i].adapter : info->adapters->merged;
    }
    forward_rig_run(model, sequences, count);
    fwrite(logits, sizeof *logits, count * size, stdout);
    free(logits);
}

static bool run_model(const struct request *request, const struct model_config *config,
                      struct backend *backend, struct backend *cpu, struct error *error) {
    int32_t tokens[MAX_TOKENS];
    int length = (int)fread(tokens, sizeof *tokens, MAX_TOKENS, stdin);
    int count = (int)MIN(MAX(MAX(request->chunks.count, request->adapters.count), 1), MAX_SEQUENCES);
    struct scripted_sequence sequences[MAX_SEQUENCES];
    struct model_settings settings = model_options_settings(&request->model);
    for (int i = 0; i < count; i++) {
        int chunk = number_at(&request->chunks, i, CHUNK);
        sequences[i] = (struct scripted_sequence){tokens, length, chunk, request->stride,
                                                  .adapter = number_at(&request->adapters, i, 0)};
        settings.limits.rows += chunk;
        settings.limits.spans += howmany(chunk, request->stride);
    }
    settings.limits.positions = MAX(request->max_model_len, length);
    settings.block_size = BLOCK_SIZE;
    settings.kv_bytes = forward_rig_kv_bytes(config, &settings, count, length);
    settings.experts_on_cpu = cpu;

    struct model *model = model_load(backend, request->source, config, &settings, error);
    if (model && request->action == ACTION_FINGERPRINT) {
        fwrite(&model_info(model)->fingerprint, sizeof(struct digest), 1, stdout);
    } else if (model) {
        write_logits(model, sequences, count);
    }
    bool loaded = model != NULL;
    model_free(model);
    return loaded;
}

static bool answer(const struct request *request, struct error *error) {
    struct model_config config;
    if (!model_config_read(&config, request->source, error)) {
        return false;
    }
    if (request->action == ACTION_ROPE) {
        const struct rope *rope = &config.ropes[ROPE_GLOBAL];
        fwrite(rope->frequencies, sizeof(float), rope->count, stdout);
        return fwrite(&rope->magnitude, sizeof(float), 1, stdout) == 1;
    }
    bool is_self_test = request->action == ACTION_SELF_TEST;
    bool needs_cpu = is_self_test || request->experts_on_cpu;
    struct backend *backend = new_backend(request->gpu, error);
    struct backend *cpu = backend && needs_cpu ? new_backend(false, error) : NULL;
    struct model_settings settings = model_options_settings(&request->model);
    settings.experts_on_cpu = request->experts_on_cpu ? cpu : NULL;
    bool done = backend && (cpu || !needs_cpu) &&
                (is_self_test ? self_test_run(backend, cpu, &config, &settings, error)
                              : run_model(request, &config, backend, cpu, error));
    destroy(backend);
    destroy(cpu);
    return done;
}

int main(int argc, char **argv) {
    (void)argc;
    struct request request = {0};
    const struct option_table tables[] = {{"Run", SPECS, COUNT_OF(SPECS), &request},
                                          model_options_table(&request.model)};
    const struct program program = {"logits", "[OPTIONS] MODEL", "Writes logits.",
                                    tables,   COUNT_OF(tables),  .max_arguments = 1};
    struct options options = {0};
    struct error error = {0};
    enum options_result result = options_read(&options, &program, argv + 1, &error);
    const struct hub_request model = {options.arguments.count > 0 ? options.arguments.items[0] : ".",
                                      .offline = true};
    request.source = result == OPTIONS_RUN ? hub_resolve(&model, &error) : NULL;
    bool done = result == OPTIONS_ANSWERED || (request.source && answer(&request, &error));
    if (request.source) {
        request.source->ops->close(request.source);
    }
    if (!done) {
        log_error("%s", error.message);
    }
    options_free(&options);
    return done ? 0 : 1;
}
