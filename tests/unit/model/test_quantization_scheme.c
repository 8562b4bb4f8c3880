#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/quantized/scheme.h"
#include "tests/support/folder.h"
#include "tests/support/refusal.h"

#define CONFIG(settings) "{'quantization_config': {" settings "}}"
#define COMPRESSED(weights)                                                                                  \
    CONFIG("'quant_method': 'compressed-tensors', 'format': 'float-quantized', "                             \
           "'config_groups': {'group_0': {'weights': {" weights "}}}")

static struct quantization_scheme read_from(const char *file, const char *text,
                                            enum quantization_method wanted, const char *refusal) {
    char *directory = folder_new();
    folder_put_json(directory, "config.json", "{'quantization_config': null}");
    folder_put_json(directory, file, text);
    struct quantization_scheme scheme;
    struct error error;
    bool read = quantization_scheme_read(&scheme, DIRECTORY_SOURCE(directory), &error) &&
                quantization_scheme_request(&scheme, wanted, &error);
    folder_remove(directory);
    assert_outcome(read, &error, refusal);
    return scheme;
}

static void test_published_settings_are_read(void **state) {
    (void)state;
    static const struct {
        const char *file;
        const char *text;
        struct quantization_scheme scheme;
    } cases[] = {
        {"config.json", "{}", {QUANTIZATION_NONE}},
        {"config.json", CONFIG("'quant_method': 'fbgemm_fp8'"), {QUANTIZATION_FP8}},
        {"config.json",
         CONFIG("'quant_method': 'fp8', 'fmt': 'e4m3', 'weight_block_size': [64, 128]"),
         {QUANTIZATION_FP8, .block_rows = 64, .block_columns = 128}},
        {"config.json", CONFIG("'quant_method': 'fp8', 'fmt': 'float8_e4m3fn'"), {QUANTIZATION_FP8}},
        {"config.json",
         COMPRESSED("'type': 'float', 'strategy': 'block', 'block_structure': [128, 128]"),
         {QUANTIZATION_FP8, .block_rows = 128, .block_columns = 128}},
        {"config.json",
         CONFIG("'quant_method': 'awq', 'bits': 4, 'version': 'gemm', 'backend': 'exllama_v2'"),
         {QUANTIZATION_AWQ, .group = 128}},
        {"quant_config.json",
         "{'w_bit': 4, 'q_group_size': 64, 'version': 'GEMM'}",
         {QUANTIZATION_AWQ, .group = 64}},
        {"quantize_config.json",
         "{'bits': 4, 'group_size': -1, 'desc_act': true}",
         {QUANTIZATION_GPTQ, .zero_offset = 1, .reordered = true}},
        {"config.json",
         CONFIG("'quant_method': 'gptq', 'group_size': 32, 'checkpoint_format': 'gptq_v2'"),
         {QUANTIZATION_GPTQ, .group = 32}},
        {"config.json",
         "{'text_config': " COMPRESSED("'type': 'int', 'num_bits': 4, 'group_size': 32") "}",
         {QUANTIZATION_INT4, .group = 32}},
        {"config.json",
         COMPRESSED("'type': 'int', 'num_bits': 8, 'strategy': 'channel'"),
         {QUANTIZATION_INT8}},
        {"config.json", CONFIG("'quant_method': 'mxfp4'"), {QUANTIZATION_MXFP4}},
        {"config.json",
         "{'expert_dtype': 'fp4', 'quantization_config': {'quant_method': 'fp8', 'scale_fmt': 'ue8m0'}}",
         {QUANTIZATION_MXFP4}},
        {"config.json",
         CONFIG("'quant_algo': 'fp8_pb_wo'"),
         {QUANTIZATION_FP8, .block_rows = 128, .block_columns = 128}},
        {"hf_quant_config.json",
         "{'quantization': {'quant_algo': 'MIXED_PRECISION', 'quantized_layers': "
         "{'a': {'quant_algo': 'FP8'}, 'b': {'quant_algo': 'NVFP4'}, 'c': {'quant_algo': 'FP8'}}}}",
         {QUANTIZATION_NVFP4}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct quantization_scheme scheme = read_from(cases[i].file, cases[i].text, QUANTIZATION_NONE, NULL);
        assert_int_equal(scheme.published, cases[i].scheme.published);
        assert_int_equal(scheme.group, cases[i].scheme.group);
        assert_int_equal(scheme.zero_offset, cases[i].scheme.zero_offset);
        assert_int_equal(scheme.reordered, cases[i].scheme.reordered);
        assert_int_equal(scheme.block_rows, cases[i].scheme.block_rows);
        assert_int_equal(scheme.block_columns, cases[i].scheme.block_columns);
    }
}

static void test_other_methods_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {CONFIG("'quant_method': 'bitsandbytes'"), "quant_method \"bitsandbytes\""},
        {CONFIG("'load_in_8bit': true"), "quant_method null"},
        {CONFIG("'quant_method': 'gptq', 'bits': 8"),
         "gptq: bits 8 is not supported; use a model where it is 4"},
        {CONFIG("'quant_method': 'gptq', 'checkpoint_format': 'marlin'"), "checkpoint_format \"marlin\""},
        {CONFIG("'quant_method': 'gptq', 'group_size': 16"), "group_size 16"},
        {CONFIG("'quant_method': 'gptq', 'group_size': 'many'"), "group_size \"many\""},
        {CONFIG("'quant_method': 'awq', 'version': 'gemv'"), "version \"gemv\""},
        {CONFIG("'quant_method': 'awq', 'backend': 'llm-awq'"), "backend \"llm-awq\""},
        {CONFIG("'quant_method': 'awq', 'zero_point': false"), "zero_point false"},
        {CONFIG("'quant_method': 'fp8', 'fmt': 'e5m2'"), "fmt \"e5m2\""},
        {CONFIG("'quant_method': 'fp8', 'weight_block_size': [128]"), "weight_block_size [128]"},
        {CONFIG("'quant_method': 'compressed-tensors', 'format': 'marlin-24'"), "format \"marlin-24\""},
        {CONFIG("'quant_method': 'compressed-tensors', 'transform_config': {'a': 1}"), "transform_config"},
        {CONFIG("'quant_method': 'compressed-tensors', 'sparsity_config': {'format': 'sparse-24-bitmask'}"),
         "sparsity_config: format"},
        {COMPRESSED("'type': 'codebook'"), "group_0: type \"codebook\""},
        {COMPRESSED("'type': 'int', 'num_bits': 3"), "num_bits 3"},
        {COMPRESSED("'type': 'float', 'num_bits': 6, 'group_size': 32"), "num_bits 6"},
        {COMPRESSED("'type': 'float', 'num_bits': 4, 'group_size': 64"), "group_size 64"},
        {COMPRESSED("'type': 'int', 'num_bits': 4, 'group_size': 16"), "group_size 16"},
        {COMPRESSED("'type': 'int', 'num_bits': 8, 'symmetric': false"),
         "symmetric false is not supported; only 4-bit integers may have zero points"},
        {COMPRESSED("'type': 'int', 'num_bits': 8, 'actorder': 'group'"), "actorder \"group\""},
        {COMPRESSED("'strategy': 'token'"), "strategy \"token\""},
        {CONFIG("'quant_method': 'modelopt', 'quant_algo': 'NVFP4_AWQ'"), "quant_algo \"NVFP4_AWQ\""},
        {CONFIG("'quant_algo': 'MIXED_PRECISION', 'quantized_layers': {'a.b': {'quant_algo': 'W4A8_AWQ'}}"),
         "a.b: quant_algo \"W4A8_AWQ\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        read_from("config.json", cases[i][0], QUANTIZATION_NONE, cases[i][1]);
    }
}

static void test_the_option_must_agree_with_the_checkpoint(void **state) {
    (void)state;
    const char *fp8 = CONFIG("'quant_method': 'fp8'");
    assert_int_equal(read_from("config.json", "{}", QUANTIZATION_INT8, NULL).at_load, QUANTIZATION_INT8);
    assert_int_equal(read_from("config.json", "{}", QUANTIZATION_FP8, NULL).at_load, QUANTIZATION_FP8);
    assert_int_equal(read_from("config.json", fp8, QUANTIZATION_FP8, NULL).at_load, QUANTIZATION_NONE);
    const char *mxfp4 = CONFIG("'quant_method': 'mxfp4'");
    assert_int_equal(read_from("config.json", mxfp4, QUANTIZATION_INT8, NULL).at_load, QUANTIZATION_INT8);
    const char *gptq = CONFIG("'quant_method': 'gptq'");
    assert_int_equal(read_from("config.json", gptq, QUANTIZATION_INT8, NULL).at_load, QUANTIZATION_INT8);
    read_from("config.json", fp8, QUANTIZATION_INT8, "--quantization int8 does not suit");
    read_from("config.json", "{}", QUANTIZATION_AWQ, "--quantization awq needs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_published_settings_are_read),
        cmocka_unit_test(test_other_methods_are_refused_by_name),
        cmocka_unit_test(test_the_option_must_agree_with_the_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
