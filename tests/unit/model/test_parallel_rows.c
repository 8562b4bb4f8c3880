/* Matrices that are large enough for several threads, with an odd number of rows to share. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "model/quantized/linear.h"

enum {
    ROWS = 1031,
    COLUMNS = 520,
    AWQ_OUTPUTS = 4096,
    AWQ_INPUTS = 8 * 129,
};

static void check_rows_alone(const struct tensor *whole, row_quantizer *quantize,
                             const struct tensor *plain) {
    for (int row = 0; row < ROWS; row++) {
        struct error error;
        struct host_matrix alone = {tensor_slice_rows(plain, row, 1)};
        assert_true(host_matrix_quantize(&alone, whole->dtype, quantize, &error));
        const struct tensor slice = tensor_slice_rows(whole, row, 1);
        assert_memory_equal(slice.data, alone.elements, COLUMNS);
        assert_memory_equal(slice.quantization.scales, alone.scales, tensor_groups(whole) * sizeof(float));
        host_matrix_free(&alone);
    }
}

static void test_each_row_is_quantized_as_it_is_alone(void **state) {
    (void)state;
    float *values = memory_new((size_t)ROWS * COLUMNS, sizeof *values);
    unsigned short random[3] = {1};
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        values[i] = (float)erand48(random) - 0.5F;
    }
    const struct tensor plain = tensor_dense(values, DTYPE_F32, ROWS, COLUMNS);
    struct error error;
    for (enum quantization_method method = QUANTIZATION_INT8; method <= QUANTIZATION_FP8; method++) {
        const struct linear_format *format = LINEAR_FORMATS[method];
        struct host_matrix whole = {plain};
        assert_true(host_matrix_quantize(&whole, format->dtype, format->quantize, &error));
        check_rows_alone(&whole.tensor, format->quantize, &plain);
        host_matrix_free(&whole);
    }
    values[ROWS * COLUMNS - 1] = NAN;
    struct host_matrix damaged = {plain};
    assert_false(host_matrix_quantize(&damaged, DTYPE_I8, INT8_LINEAR.quantize, &error));
    host_matrix_free(&damaged);
    free(values);
}

static void test_every_awq_value_reaches_its_place(void **state) {
    (void)state;
    size_t word_count = (size_t)AWQ_INPUTS * AWQ_OUTPUTS / 8;
    uint32_t *words = memory_new(word_count, sizeof *words);
    unsigned short random[3] = {2};
    for (size_t i = 0; i < word_count; i++) {
        words[i] = (uint32_t)jrand48(random);
    }
    static const float ZEROS[AWQ_OUTPUTS];
    const struct stored_tensor weight = {.data = (const char *)words};
    const struct stored_tensor zeros = {
        .type = STORED_F32, .size = sizeof ZEROS, .data = (const char *)ZEROS};
    const struct linear linear = {
        "x", {AWQ_OUTPUTS, AWQ_INPUTS}, {QUANTIZATION_AWQ}, {&weight, &zeros, &zeros}};
    struct host_matrix matrix = {0};
    struct error error;
    assert_true(INT4_LINEAR.convert(&matrix, &linear, &error));
    const uint8_t *pairs = matrix.elements;
    int wrong = 0;
    for (int output = 0; output < AWQ_OUTPUTS; output++) {
        int place = output % 8 / 2 + output % 2 * 4;
        for (int input = 0; input < AWQ_INPUTS; input++) {
            uint32_t expected = words[(input * AWQ_OUTPUTS + output) / 8] >> 4 * place & 15;
            wrong += (pairs[(output * AWQ_INPUTS + input) / 2] >> input % 2 * 4 & 15U) != expected;
        }
    }
    assert_int_equal(wrong, 0);
    host_matrix_free(&matrix);
    free(words);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_row_is_quantized_as_it_is_alone),
        cmocka_unit_test(test_every_awq_value_reaches_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
