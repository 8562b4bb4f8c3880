/* Workers tell by model_info whether they compute alike, so all that changes a bit must change those. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/fingerprint.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/self_test_configs.h"
#include "tests/support/cpu_subject.h"
#include "tests/support/tiny_model.h"

typedef uint64_t check(const struct subject *subject);

static const struct cpu_settings ONE_THREAD = {.threads = 1};

/* A whole pass through each kind of layer, and with each type of weight. */
static uint64_t check_passes(const struct subject *subject) {
    struct model_config sliding = family_config("gemma3_text");
    sliding.layers[0].mixer.window = 21;
    const struct model_config dense = dense_config(64, 96);
    const struct {
        struct model_config config;
        struct model_settings settings;
    } cases[] = {
        {dense, {.adapters.directory = "unread"}},
        {dense, {.quantization = QUANTIZATION_FP8, .kv_fp8 = true}},
        {published(dense, (struct quantization_scheme){QUANTIZATION_GPTQ, .group = 32, .reordered = true})},
        {sliding},
        {family_config("gpt2")},
        {moe_config("qwen3_moe"), {.quantization = QUANTIZATION_INT8}},
        {mla_config()},
    };
    struct self_test test = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(measure_self_test(&test, subject, cases[i].config, &cases[i].settings).message,
                            "");
    }
    return test.hash;
}

/* A change to the checks changes the version too, and then streams that cross the upgrade count as inexact.
 */
static void assert_version(const struct subject *subject, const char *name, check *const *checks,
                           size_t count, const char *file) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t part = checks[i](subject);
        hash = backend_rig_mix(hash, &part, sizeof part);
    }
    char version[32];
    snprintf(version, sizeof version, "%s %016" PRIx64, name, hash);
    struct backend_rig rig = backend_rig_open(subject, 0);
    if (!strstr(rig.backend->arithmetic, version)) {
        fail_msg("results have changed; if that is meant, put \"%s\" in %s", version, file);
    }
    backend_rig_close(&rig);
}

static void the_cpu_kernels_version_is_the_hash_of_their_results(void **state) {
    (void)state;
    static check *const checks[] = {
        check_passes,         check_matmuls,
        check_epilogues,      check_quantized_matmuls,
        check_adapters,       check_experts,
        check_row_operations, check_row_variants,
        check_attention,      check_attention_variants,
        check_mla_attention,  check_fp8_attention,
        check_sampler,
    };
    const struct subject cpu = cpu_subject(&ONE_THREAD);
    assert_version(&cpu, "kernels", checks, COUNT_OF(checks), "kernels/cpu/cpu.c");
}

static void the_cuda_kernels_version_is_the_hash_of_their_results(void **state) {
    (void)state;
    static check *const checks[] = {check_passes, check_attention, check_sampler};
    assert_version(&BF16, "kernels", checks, COUNT_OF(checks), "kernels/cuda/cuda.cu");
}

static void the_newer_cpu_kernels_have_a_version_of_their_own(void **state) {
    (void)state;
    static check *const checks[] = {
        check_block_matmuls, check_expert_variants,       check_column_operations, check_streams,
        check_ngrams,        check_attention_of_families, check_sparse_attention,  check_recurrent,
    };
    const struct subject cpu = cpu_subject(&ONE_THREAD);
    assert_version(&cpu, "newer", checks, COUNT_OF(checks), "kernels/cpu/cpu.c");
}

/* The emulator is too slow to run the checks of these operations twice. */
static uint64_t check_newer_passes(const struct subject *subject) {
    const struct model_config configs[] = {
        compressed_config(),
        sparse_config(
            MIXER_DELTANET, DELTANET_SEPARATE,
            "{\"linear_conv_kernel_dim\": 4, \"linear_num_value_heads\": 2, \"linear_num_key_heads\": 1, "
            "\"linear_key_head_dim\": 32, \"linear_value_head_dim\": 16}"),
        published(dense_config(64, 96), (struct quantization_scheme){QUANTIZATION_MXFP4}),
    };
    struct self_test test = {0};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        assert_string_equal(
            measure_self_test(&test, subject, configs[i], &(struct model_settings){0}).message, "");
    }
    return test.hash;
}

static void the_newer_cuda_kernels_have_a_version_of_their_own(void **state) {
    (void)state;
    static check *const checks[] = {check_newer_passes, check_streams, check_ngrams};
    assert_version(&BF16, "newer", checks, COUNT_OF(checks), "kernels/cuda/cuda.cu");
}

static struct model_info facts_on(const struct subject *subject, const char *directory,
                                  struct model_settings settings) {
    struct error error = {0};
    struct model_config config;
    struct backend_rig rig = backend_rig_open(subject, 0);
    settings.limits = (struct step_limits){.rows = 8, .spans = 2, .positions = 32};
    settings.block_size = 16;
    settings.kv_bytes = 1 << 16;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
    struct model *model = model_load(rig.backend, DIRECTORY_SOURCE(directory), &config, &settings, &error);
    assert_string_equal(error.message, "");
    struct model_info info = *model_info(model);
    model_free(model);
    backend_rig_close(&rig);
    return info;
}

static void devices_and_types_change_the_arithmetic_and_not_the_checkpoint(void **state) {
    (void)state;
    char *directory = tiny_model_write(&(struct tiny_model){.tied_embeddings = true});
    const struct subject cpu = cpu_subject(&ONE_THREAD);
    const struct model_settings plain = {0};
    struct model_info all[] = {
        facts_on(&BF16, directory, plain),
        facts_on(&F16, directory, plain),
        facts_on(&cpu, directory, plain),
        facts_on(&cpu, directory, (struct model_settings){.quantization = QUANTIZATION_INT8}),
        facts_on(&cpu, directory, (struct model_settings){.quantization = QUANTIZATION_FP8}),
        facts_on(&cpu, directory, (struct model_settings){.kv_fp8 = true}),
        {.block_size = 0}, /* on another GPU */
    };
    assert_memory_equal(facts_on(&EAGER, directory, plain).arithmetic.bytes, all[0].arithmetic.bytes,
                        DIGEST_BYTES);
    emulated.processors++;
    all[COUNT_OF(all) - 1] = facts_on(&BF16, directory, plain);
    emulated.processors--;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        for (size_t j = 0; j < i; j++) {
            assert_memory_equal(&all[i].checkpoint, &all[j].checkpoint, DIGEST_BYTES);
            assert_memory_not_equal(&all[i].arithmetic, &all[j].arithmetic, DIGEST_BYTES);
        }
    }
    folder_remove(directory);
}

static void only_newer_models_depend_on_the_newer_kernels(void **state) {
    (void)state;
    const struct backend backends[] = {{.arithmetic = "a"}, {.arithmetic = "a; newer b"}};
    struct model_info infos[] = {
        {.config = dense_config(64, 96)},
        {.config = family_config("qwen3_5_text")},
        {.config = published(dense_config(64, 96), (struct quantization_scheme){QUANTIZATION_GGUF})},
    };
    for (struct model_info *info = infos; info < infos + COUNT_OF(infos); info++) {
        info->adapters = &(struct adapter_list){0};
        fingerprint_model(info, &info->config, &(struct weight_digests){0}, &backends[0], NULL);
        const struct digest before = info->arithmetic;
        fingerprint_model(info, &info->config, &(struct weight_digests){0}, &backends[1], NULL);
        assert_int_equal(memcmp(&before, &info->arithmetic, sizeof before) == 0, info == infos);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_kernels_version_is_the_hash_of_their_results),
        cmocka_unit_test(the_cuda_kernels_version_is_the_hash_of_their_results),
        cmocka_unit_test(the_newer_cpu_kernels_have_a_version_of_their_own),
        cmocka_unit_test(the_newer_cuda_kernels_have_a_version_of_their_own),
        cmocka_unit_test(only_newer_models_depend_on_the_newer_kernels),
        cmocka_unit_test(devices_and_types_change_the_arithmetic_and_not_the_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
