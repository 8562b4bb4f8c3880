#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "kernels/scalar_math.h"
#include "model/quantized/linear.h"
#include "tests/support/refusal.h"
#include "tests/support/tensor_file.h"

enum {
    OUTPUTS = 24,
    INPUTS = 80, /* so that the last group is short */
    GROUP = 32,
    GROUPS = 3,
};

#define TENSORS(...) ((const struct written_tensor[]){__VA_ARGS__, {0}})

/* What a layer named "x" becomes. */
struct outcome {
    enum dtype dtype;
    float values[OUTPUTS][INPUTS];
    struct digest digest;
};

static void read_layer(struct outcome *outcome, const struct written_tensor *tensors,
                       struct quantization_scheme scheme, const char *refusal) {
    char *directory = folder_new();
    tensor_file_write(directory, "model.safetensors", tensors);
    struct error error;
    struct shards *shards = shards_open(DIRECTORY_SOURCE(directory), &error);
    struct linear linear;
    struct host_matrix matrix = {0};
    bool read = linear_take(&linear, shards, &scheme, "x", (struct linear_shape){OUTPUTS, INPUTS}, &error) &&
                linear_convert(&matrix, &linear, LINEAR_QUANTIZABLE, &error);
    const char *left_over = linear_left_over(shards, &scheme);
    read = read && (!left_over || error_set(&error, ERROR_SETUP, "left over: %s", left_over));
    if (read && outcome) {
        outcome->dtype = matrix.tensor.dtype;
        for (int row = 0; row < OUTPUTS; row++) {
            tensor_read_row(outcome->values[row], &matrix.tensor, row);
        }
        struct digester *digester = digester_new();
        struct digester *published = digester_new();
        linear_digest(digester, published, &linear);
        digester_free(published);
        outcome->digest = digester_finish(digester);
        digester_free(digester);
    }
    host_matrix_free(&matrix);
    shards_close(shards);
    folder_remove(directory);
    assert_outcome(read, &error, refusal);
}

static const struct quantization_scheme INT8 = {.at_load = QUANTIZATION_INT8};
static const struct quantization_scheme FP8_AT_LOAD = {.at_load = QUANTIZATION_FP8};
static const struct quantization_scheme FP8 = {QUANTIZATION_FP8};

static void fill_widely(float *values) {
    unsigned short random[3] = {1};
    for (int i = 0; i < OUTPUTS * INPUTS; i++) {
        values[i] = ldexpf((float)erand48(random) - 0.5F, -(int)(nrand48(random) % 20));
    }
}

static void test_int8_is_within_half_a_step_of_its_group(void **state) {
    (void)state;
    float values[OUTPUTS][INPUTS];
    fill_widely((float *)values);
    memset(values[1], 0, sizeof values[1]);
    values[1][0] = 1e-44F;
    struct outcome outcome;
    read_layer(&outcome, TENSORS({"x.weight", STORED_F32, {OUTPUTS, INPUTS}, values}), INT8, NULL);
    assert_int_equal(outcome.dtype, DTYPE_I8);
    for (int row = 0; row < OUTPUTS; row++) {
        float largest[GROUPS] = {0};
        for (int i = 0; i < INPUTS; i++) {
            largest[i / GROUP] = fmaxf(largest[i / GROUP], fabsf(values[row][i]));
        }
        for (int i = 0; i < INPUTS; i++) {
            assert_true(fabsf(outcome.values[row][i] - values[row][i]) <= largest[i / GROUP] / 252 + 1e-30F);
        }
    }
}

static float nearest_fp8(float value) {
    int best = 0;
    for (int code = 1; code < 0x7F; code++) {
        float gain = fabsf(math_from_fp8(best) - fabsf(value)) - fabsf(math_from_fp8(code) - fabsf(value));
        best = gain > 0 || (gain == 0 && code % 2 == 0) ? code : best;
    }
    return copysignf(math_from_fp8(best), value);
}

static void test_fp8_is_the_nearest_with_ties_to_even(void **state) {
    (void)state;
    float values[OUTPUTS * INPUTS];
    fill_widely(values);
    for (int i = 0; i < OUTPUTS * INPUTS; i++) {
        float tie = (math_from_fp8(i % 0x7E) + math_from_fp8(i % 0x7E + 1)) / 2;
        values[i] = i % INPUTS == 0 ? -448 : i < 4 * INPUTS ? tie : values[i] * 800;
    }
    struct outcome outcome;
    read_layer(&outcome, TENSORS({"x.weight", STORED_F32, {OUTPUTS, INPUTS}, values}), FP8_AT_LOAD, NULL);
    assert_int_equal(outcome.dtype, DTYPE_FP8);
    for (int i = 0; i < OUTPUTS * INPUTS; i++) {
        assert_true(outcome.values[i / INPUTS][i % INPUTS] == nearest_fp8(values[i]));
    }
}

static void test_each_way_of_loading_has_its_own_digest(void **state) {
    (void)state;
    const struct written_tensor *tensors = TENSORS({"x.weight", STORED_BF16, {OUTPUTS, INPUTS}});
    struct outcome plain;
    struct outcome int8;
    read_layer(&plain, tensors, (struct quantization_scheme){0}, NULL);
    read_layer(&int8, tensors, INT8, NULL);
    assert_memory_not_equal(&plain.digest, &int8.digest, DIGEST_BYTES);
}

static void test_published_fp8_takes_each_kind_of_scale(void **state) {
    (void)state;
    uint8_t twos[OUTPUTS * INPUTS];
    memset(twos, 0x40, sizeof twos);
    float scales[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++) {
        scales[i] = (float)i + 1;
    }
    const struct written_tensor weight = {"x.weight", STORED_F8_E4M3, {OUTPUTS, INPUTS}, twos};
    const struct {
        struct written_tensor scales;
        int block_rows;
        float last; /* the last row's last scale */
    } cases[] = {
        {{"x.weight_scale", STORED_F32, {0}, scales}, 0, 1},
        {{"x.weight_scale", STORED_F32, {1}, scales}, 0, 1},
        {{"x.weight_scale", STORED_F32, {OUTPUTS}, scales}, 0, OUTPUTS},
        {{"x.weight_scale", STORED_F32, {OUTPUTS, 1}, scales}, 0, OUTPUTS},
        {{"x.weight_scale_inv", STORED_F32, {2, GROUPS}, scales}, 16, 2 * GROUPS},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct quantization_scheme scheme = {QUANTIZATION_FP8, .block_rows = cases[i].block_rows,
                                             .block_columns = cases[i].block_rows ? GROUP : 0};
        struct outcome outcome;
        read_layer(&outcome, TENSORS(weight, cases[i].scales, {"x.input_scale", STORED_F32}), scheme, NULL);
        assert_true(outcome.values[0][0] == 2 &&
                    outcome.values[OUTPUTS - 1][INPUTS - 1] == 2 * cases[i].last);
    }
}

static void test_bad_numbers_and_tensors_are_refused(void **state) {
    (void)state;
    const float bad[OUTPUTS * INPUTS] = {NAN, -1, [100] = INFINITY};
    const uint8_t nan[OUTPUTS * INPUTS] = {[OUTPUTS * INPUTS - 1] = 0xFF};
    const struct written_tensor plain = {"x.weight", STORED_F32, {OUTPUTS, INPUTS}, bad};
    const struct written_tensor weight = {"x.weight", STORED_F8_E4M3, {OUTPUTS, INPUTS}};
    const struct written_tensor scale = {"x.weight_scale", STORED_F32};
    read_layer(NULL, TENSORS(plain), INT8, "x: a weight is not a finite number");
    read_layer(NULL, TENSORS(plain), FP8_AT_LOAD, "x: a weight is not a finite number");
    read_layer(NULL, TENSORS(weight, scale), INT8, "F8_E4M3");
    read_layer(NULL, TENSORS(weight), FP8, "x.weight_scale is missing");
    read_layer(NULL, TENSORS(plain, scale), FP8, "left over: x.weight_scale");
    read_layer(NULL, TENSORS(weight, {scale.name, STORED_F32, {0}, bad}), FP8, "has the scale nan");
    read_layer(NULL, TENSORS(weight, {scale.name, STORED_F32, {0}, bad + 1}), FP8, "has the scale -1");
    read_layer(NULL, TENSORS(weight, {scale.name, STORED_F32, {OUTPUTS, 2}}), FP8, "the shape [24, 2]");
    read_layer(NULL, TENSORS({weight.name, weight.type, {OUTPUTS, INPUTS}, nan}, scale), FP8, "has a NaN");
    read_layer(NULL, TENSORS(weight, scale, {"x.bias", STORED_F32, {OUTPUTS}}), FP8, NULL);
    read_layer(NULL, TENSORS(weight, scale, {"x.bias", STORED_F32, {OUTPUTS}, bad}), FP8,
               "left over: x.bias");
}

/* A layer in 4 bits, and the values that it stands for. */
struct packed {
    uint32_t weight[INPUTS * OUTPUTS / 8];
    uint32_t zeros[GROUPS * OUTPUTS / 8];
    float scales[GROUPS][OUTPUTS];
    int32_t groups[INPUTS];
    float values[OUTPUTS][INPUTS];
};

static void pack(struct packed *packed, struct quantization_scheme scheme) {
    *packed = (struct packed){0};
    bool is_awq = scheme.published == QUANTIZATION_AWQ;
    unsigned short random[3] = {2};
    for (int input = 0; input < INPUTS; input++) {
        int group = (scheme.reordered ? input * 7 % INPUTS : input) / GROUP;
        packed->groups[input] = group;
        for (int output = 0; output < OUTPUTS; output++) {
            uint32_t element = nrand48(random) % 16;
            uint32_t zero = (output + 5 * group) % 16;
            int shift = 4 * (is_awq ? output % 8 / 2 + output % 2 * 4 : output % 8);
            packed->zeros[(group * OUTPUTS + output) / 8] |= (zero - scheme.zero_offset) % 16 << shift;
            packed->scales[group][output] = (float)(output * GROUPS + group - 9);
            packed->values[output][input] = ((float)element - (float)zero) * packed->scales[group][output];
            int word = is_awq ? (input * OUTPUTS + output) / 8 : input / 8 * OUTPUTS + output;
            packed->weight[word] |= element << (is_awq ? shift : 4 * (input % 8));
        }
    }
}

static void read_packed(const struct packed *packed, struct quantization_scheme scheme, bool with_groups,
                        const char *refusal) {
    bool is_awq = scheme.published == QUANTIZATION_AWQ;
    const struct written_tensor *tensors =
        TENSORS({"x.qweight",
                 STORED_I32,
                 {is_awq ? INPUTS : INPUTS / 8, is_awq ? OUTPUTS / 8 : OUTPUTS},
                 packed->weight},
                {"x.qzeros", STORED_I32, {GROUPS, OUTPUTS / 8}, packed->zeros},
                {"x.scales", STORED_F32, {GROUPS, OUTPUTS}, packed->scales},
                {with_groups ? "x.g_idx" : NULL, STORED_I32, {INPUTS}, packed->groups});
    struct outcome outcome;
    read_layer(&outcome, tensors, scheme, refusal);
    if (!refusal) {
        assert_int_equal(outcome.dtype, DTYPE_U4);
        assert_memory_equal(outcome.values, packed->values, sizeof packed->values);
    }
}

static void test_four_bits_unpack_exactly(void **state) {
    (void)state;
    const struct quantization_scheme schemes[] = {
        {QUANTIZATION_AWQ, .group = GROUP},
        {QUANTIZATION_GPTQ, .group = GROUP},
        {QUANTIZATION_GPTQ, .group = GROUP, .zero_offset = 1},
        {QUANTIZATION_GPTQ, .group = GROUP, .zero_offset = 1, .reordered = true},
    };
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct packed packed;
        pack(&packed, schemes[i]);
        read_packed(&packed, schemes[i], i >= 2, NULL);
    }
}

static void test_bad_groups_are_refused(void **state) {
    (void)state;
    const struct quantization_scheme scheme = {QUANTIZATION_GPTQ, .group = GROUP, .reordered = true};
    struct packed packed;
    pack(&packed, scheme);
    read_packed(&packed, scheme, false, "x.g_idx is missing");
    read_packed(&packed, (struct quantization_scheme){QUANTIZATION_GPTQ, .group = 64}, true,
                "x.qzeros has the shape");
    const int32_t wrong[] = {-1, 1, GROUPS - 1, GROUPS, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        packed.groups[0] = wrong[i];
        read_packed(&packed, scheme, true, "x.g_idx does not divide");
    }
    packed.scales[1][1] = INFINITY;
    read_packed(&packed, scheme, true, "x.scales has the scale inf");
}

static void test_parts_that_are_quantized_differently_are_widened(void **state) {
    (void)state;
    const uint8_t elements[] = {0x53};
    const float scale = 2;
    const int32_t swapped[] = {1, 0};
    const struct host_matrix part = {{elements, DTYPE_U4, 1, 2, 2, {2, &scale}}};
    struct host_matrix parts[] = {part, part};
    assert_true(linear_reconcile(parts, 2, true, NULL));
    assert_int_equal(parts[0].tensor.dtype, DTYPE_U4);
    parts[1].tensor.quantization.columns = swapped;
    assert_true(linear_reconcile(parts, 2, true, NULL));
    assert_memory_equal(parts[0].tensor.data, ((float[]){6, 10}), 2 * sizeof(float));
    assert_memory_equal(parts[1].tensor.data, ((float[]){10, 6}), 2 * sizeof(float));
    host_matrix_free(&parts[0]);
    host_matrix_free(&parts[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_int8_is_within_half_a_step_of_its_group),
        cmocka_unit_test(test_fp8_is_the_nearest_with_ties_to_even),
        cmocka_unit_test(test_each_way_of_loading_has_its_own_digest),
        cmocka_unit_test(test_published_fp8_takes_each_kind_of_scale),
        cmocka_unit_test(test_bad_numbers_and_tensors_are_refused),
        cmocka_unit_test(test_four_bits_unpack_exactly),
        cmocka_unit_test(test_bad_groups_are_refused),
        cmocka_unit_test(test_parts_that_are_quantized_differently_are_widened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
