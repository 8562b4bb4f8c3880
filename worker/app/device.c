#include "app/device.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "model/self_test.h"

static struct backend *new_cpu(const struct settings *settings, struct error *error) {
    return cpu_backend_new(&(struct cpu_settings){.threads = settings->threads, .isa = settings->cpu_isa},
                           error);
}

static struct backend *open_cpu(const struct settings *settings, const char *reason, struct error *error) {
    if (settings->dtype == DTYPE_CHOICE_FLOAT16) {
        error_set(error, ERROR_SETUP, "the CPU computes in bfloat16: leave --dtype out (this is the CPU %s)",
                  reason);
        return NULL;
    }
    struct backend *backend = new_cpu(settings, error);
    if (backend) {
        log_info("running on the CPU (%s), %s", backend->description, reason);
    }
    return backend;
}

/* Returns the reason for the choice, or NULL. */
static const char *choose_gpu(int *index, const struct settings *settings, int count, struct error *error) {
    const char *rank = getenv("LOCAL_RANK");
    if (settings->device_index >= count) {
        error_set(error, ERROR_SETUP, "--device cuda:%d names no GPU: they are numbered 0 to %d",
                  settings->device_index, count - 1);
        return NULL;
    }
    if (settings->device_index >= 0 || !rank || !*rank) {
        *index = MAX(settings->device_index, 0);
        return settings->device == DEVICE_CHOICE_CUDA ? "as --device asks" : "because it is the first GPU";
    }
    char *end;
    long number = strtol(rank, &end, 10);
    if (*end || number < 0 || number >= count) {
        error_set(error, ERROR_SETUP, "LOCAL_RANK must be a GPU's number, from 0 to %d, not '%.32s'",
                  count - 1, rank);
        return NULL;
    }
    *index = (int)number;
    return "as LOCAL_RANK says";
}

static enum dtype choose_operand(const struct settings *settings, const struct model_config *config) {
    bool saved_as_f16 = settings->dtype == DTYPE_CHOICE_AUTO && config->dtype == DTYPE_F16;
    return saved_as_f16 || settings->dtype == DTYPE_CHOICE_FLOAT16 ? DTYPE_F16 : DTYPE_BF16;
}

/* On a back end of its own, which gives its memory back before the model is loaded. */
static bool test_gpu(struct cuda_settings wanted, const struct settings *settings,
                     const struct model_config *config, const struct model_settings *model,
                     struct error *error) {
    wanted.quiet = true;
    struct backend *gpu = cuda_backend_new(&wanted, error);
    if (!gpu) {
        return false;
    }
    struct backend *cpu = new_cpu(settings, error);
    bool passed = cpu && (self_test_run(gpu, cpu, config, model, error) ||
                          error_prefix(error, "%s did not pass its self-test", gpu->device));
    backend_free(cpu);
    backend_free(gpu);
    return passed;
}

static struct backend *open_gpu(const struct settings *settings, const struct model_config *config,
                                const struct model_settings *model, int count, struct error *error) {
    struct cuda_settings wanted = {
        .operand = choose_operand(settings, config),
        .memory_share = settings->gpu_memory_utilization,
        .weight_bytes = model_device_bytes(config, model),
        .eager = settings->enforce_eager,
        .dependent_launch = settings->dependent_launch,
        .wgmma = settings->wgmma,
    };
    const char *reason = choose_gpu(&wanted.index, settings, count, error);
    if (!reason || !test_gpu(wanted, settings, config, model, error)) {
        return NULL;
    }
    struct backend *backend = cuda_backend_new(&wanted, error);
    if (backend) {
        log_info("running on %s (%s), %s; it passed its self-test", backend->device, backend->description,
                 reason);
    }
    return backend;
}

static struct backend *open_device(const struct settings *settings, const struct model_config *config,
                                   const struct model_settings *model, struct error *error) {
    if (settings->device == DEVICE_CHOICE_CPU) {
        return open_cpu(settings, "as --device asks", error);
    }
    struct error absence;
    int count = cuda_count_devices(&absence);
    if (count > 0) {
        return open_gpu(settings, config, model, count, error);
    }
    if (settings->device == DEVICE_CHOICE_CUDA) {
        error_set(error, ERROR_SETUP, "--device cuda needs a GPU, but %s; --device cpu runs without one",
                  absence.message);
        return NULL;
    }
    char *reason = memory_format("because %s", absence.message);
    struct backend *backend = open_cpu(settings, reason, error);
    free(reason);
    return backend;
}

/* Every running sequence needs a row, so a limit that was not given follows one that was. */
static void choose_limits(struct step_limits *limits, const struct settings *settings,
                          const struct model_config *config) {
    int rows = settings->max_num_batched_tokens;
    int spans = settings->max_num_seqs;
    limits->rows = rows > 0 ? rows : MAX(limits->rows, spans);
    limits->spans = MIN(spans > 0 ? spans : limits->spans, limits->rows);
    limits->positions = settings->max_model_len > 0 ? settings->max_model_len : config->default_context;
}

/* On a machine without a GPU the experts are on the CPU anyway. */
static struct backend *open_devices(struct model_settings *wanted, const struct settings *settings,
                                    const struct model_config *config, struct error *error) {
    if (settings->experts_on_cpu && config->gating.experts == 0) {
        error_set(error, ERROR_SETUP, "--experts-on-cpu needs a mixture of experts, and this model is dense");
        return NULL;
    }
    wanted->experts_on_cpu = settings->experts_on_cpu ? new_cpu(settings, error) : NULL;
    if (settings->experts_on_cpu && !wanted->experts_on_cpu) {
        return NULL;
    }
    struct backend *backend = open_device(settings, config, wanted, error);
    if (!backend || strcmp(backend->medium, "GPU") != 0) {
        backend_free(wanted->experts_on_cpu);
        wanted->experts_on_cpu = NULL;
    }
    return backend;
}

struct runner *device_load_model(const struct checkpoint_source *source, const struct settings *settings,
                                 const struct model_config *config, struct error *error) {
    if (settings->max_model_len > config->context_length) {
        error_set(error, ERROR_SETUP, "--max-model-len must be at most %d, the model's own context",
                  config->context_length);
        return NULL;
    }
    struct model_settings wanted = {
        .block_size = settings->block_size,
        .kv_bytes = (size_t)settings->kv_cache_mib * 1024 * 1024,
        .kv_fp8 = settings->kv_cache_dtype == KV_DTYPE_CHOICE_FP8,
        .fits_spans = settings->max_num_seqs == 0,
        .task = settings->task,
        .quantization = settings->quantization,
        .adapters = {.modules = settings->lora_modules.items,
                     .module_count = settings->lora_modules.count,
                     .directory = settings->adapters_directory,
                     .combination = settings->combination},
    };
    struct backend *backend = open_devices(&wanted, settings, config, error);
    if (!backend) {
        return NULL;
    }
    wanted.limits = backend->suggested;
    if (wanted.experts_on_cpu) {
        /* The CPU would take minutes over a step of the GPU's size. */
        wanted.limits.rows = MIN(wanted.limits.rows, wanted.experts_on_cpu->suggested.rows);
    }
    choose_limits(&wanted.limits, settings, config);
    return runner_load(backend, source, config, &wanted, error);
}
