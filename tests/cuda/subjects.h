/* The CUDA back end as the tests make it, on a GPU or on the emulator. */
#pragma once

#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "model/families/family.h"
#include "model/self_test.h"
#include "tests/support/backend_rig.h"

#define TEST_MEMORY_SHARE 0.9

static inline struct backend *make_cuda(const void *settings, struct error *error) {
    return cuda_backend_new(settings, error);
}

static const struct subject BF16 = {make_cuda,
                                    &(struct cuda_settings){0, DTYPE_BF16, TEST_MEMORY_SHARE, .quiet = true}};
static const struct subject F16 = {make_cuda,
                                   &(struct cuda_settings){0, DTYPE_F16, TEST_MEMORY_SHARE, .quiet = true}};
static const struct subject EAGER = {
    make_cuda, &(struct cuda_settings){0, DTYPE_BF16, TEST_MEMORY_SHARE, .eager = true, .quiet = true}};

#define WITH_WGMMA(operand, is_eager)                                                                        \
    {                                                                                                        \
        make_cuda, &(struct cuda_settings) {                                                                 \
            0, operand, TEST_MEMORY_SHARE, .eager = (is_eager), .wgmma = true, .quiet = true                 \
        }                                                                                                    \
    }
static const struct subject WGMMA_BF16 = WITH_WGMMA(DTYPE_BF16, false);
static const struct subject WGMMA_F16 = WITH_WGMMA(DTYPE_F16, false);
static const struct subject WGMMA_EAGER = WITH_WGMMA(DTYPE_BF16, true);

static inline struct model_config small_config(int query_heads, int kv_heads, int head_size) {
    const struct mixer_config mixer = {.query_heads = query_heads,
                                       .kv_heads = kv_heads,
                                       .head_size = head_size,
                                       .value_size = head_size,
                                       .rope_size = head_size};
    struct model_config config = {.family = family_find("llama"),
                                  .vocabulary_size = 301,
                                  .hidden_size = 72,
                                  .layer_count = 1,
                                  .layers[0] = {mixer, {MLP_DENSE, .size = 104}},
                                  .norm_epsilon = 1e-5F,
                                  .attention_bias = query_heads % 2,
                                  .ropes[ROPE_GLOBAL] = {.count = head_size / 2, .magnitude = 1}};
    for (int i = 0; i < head_size / 2; i++) {
        config.ropes[ROPE_GLOBAL].frequencies[i] = 1.0F / (float)(1 + i * i);
    }
    return config;
}

/* Declares the keys and values of a config that was made by hand. */
static inline struct model_config with_kv(struct model_config config) {
    for (struct layer_config *layer = config.layers; layer < config.layers + config.layer_count; layer++) {
        if (layer->cache.kv[0].shape.kv_heads == 0) {
            layer->cache.kv[0] = mixer_kv_need(&layer->mixer);
        }
    }
    return config;
}

/* The message of the worker's own test at start, which is empty if it passed. */
static inline struct error measure_self_test(struct self_test *test, const struct subject *subject,
                                             struct model_config config,
                                             const struct model_settings *settings) {
    struct error error = {0};
    struct backend_rig rig = backend_rig_open(subject, 0);
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    assert_non_null(cpu);
    config = with_kv(config);
    bool passed = self_test_measure(test, rig.backend, cpu, &config, settings, &error);
    assert_int_equal(passed, error.code == ERROR_NONE);
    cpu->ops->destroy(cpu);
    backend_rig_close(&rig);
    return error;
}

static inline struct error run_self_test_with(const struct subject *subject, struct model_config config,
                                              const struct model_settings *settings) {
    return measure_self_test(&(struct self_test){0}, subject, config, settings);
}

static inline struct error run_self_test(const struct subject *subject, struct model_config config) {
    return run_self_test_with(subject, config, &(struct model_settings){0});
}
