/* Matmuls, experts, adapters and calls to the host. Runs on a GPU too. An argument is a pattern of
 * the tests to run. */
#include <math.h>

#include "base/memory.h"
#include "kernels/fp8.h"
#include "tests/cuda/subjects.h"
#include "tests/support/matmul_case.h"

static void every_epilogue_is_right(void **state) {
    (void)state;
    check_epilogues(&BF16);
}

static void quantized_matmuls_are_right_with_both_operand_types(void **state) {
    (void)state;
    check_quantized_matmuls(&BF16);
    check_quantized_matmuls(&F16);
}

static void block_matmuls_are_right_with_both_operand_types(void **state) {
    (void)state;
    check_block_matmuls(&BF16);
    check_block_matmuls(&F16);
}

static void experts_are_right(void **state) {
    (void)state;
    check_experts(&BF16);
    check_expert_variants(&BF16);
}

static void adapters_are_right_with_and_without_graphs(void **state) {
    (void)state;
    assert_int_equal(check_adapters(&BF16), check_adapters(&EAGER));
}

static void a_long_reduction_is_right_in_pieces(void **state) {
    (void)state;
    static const struct matmul_shape SHAPES[] = {
        {14, 4096, 16, EPILOGUE_STORE, .terms = {{1, 0, 8, 8}, {1, 8, 8, 16}, {2, 0, 16, 8}}},
    };
    matmul_cases_check(&BF16, SHAPES, COUNT_OF(SHAPES));
}

/* A whole batch takes the library or the largest tiles, and its last few rows alone take each of the other
 * methods. Some inputs make more stages than are in flight. */
static void every_method_gives_the_same_bits(void **state) {
    (void)state;
    static const struct matmul_shape SHAPES[] = {
        {131, 392, 136, EPILOGUE_STORE, true, {DTYPE_I8, INT8_GROUP}},
        {100, 392, 24, EPILOGUE_SILU_GATE, false, {DTYPE_FP8, 128}},
        {100, 2056, 16, EPILOGUE_ADD, false, {DTYPE_U4, 128, true}},
        {100, 400, 16, EPILOGUE_STORE, .heads = 2},
        {2, 16, 144, EPILOGUE_STORE, .heads = 8},
    };
    matmul_cases_check(&BF16, SHAPES, COUNT_OF(SHAPES));
}

static void results_of_16_bits_are_right_with_biases_and_adapters(void **state) {
    (void)state;
    static const struct matmul_shape SHAPES[] = {
        {70, 200, 80, EPILOGUE_STORE, false, .stores_either = true},
        {70, 72, 48, EPILOGUE_STORE, true, .terms = {{1, 0, 16, 8}, {2, 16, 32, 16}}, .stores_either = true},
        {70, 136, 48, EPILOGUE_STORE, true, {DTYPE_U4, 32, true}, .stores_either = true},
        {14, 72, 48, EPILOGUE_STORE, true, {DTYPE_FP8, 72}, .terms = {{1, 0, 48, 8}}, .stores_either = true},
    };
    matmul_cases_check(&BF16, SHAPES, COUNT_OF(SHAPES));
    matmul_cases_check(&F16, SHAPES, COUNT_OF(SHAPES));
}

static void fp8_with_a_scale_for_each_row_takes_every_way_out(void **state) {
    (void)state;
    static const struct matmul_shape SHAPES[] = {
        {3, 2104, 48, EPILOGUE_ADD, true, {DTYPE_FP8, 2104}},
        {3, 72, 40, EPILOGUE_SILU_GATE, false, {DTYPE_FP8, 72}},
        {3, 72, 40, EPILOGUE_GELU_GATE, false, {DTYPE_FP8, 72}, .terms = {{1, 40, 40, 8}}},
    };
    matmul_cases_check(&F16, SHAPES, COUNT_OF(SHAPES));
}

static void fp8_rounds_to_the_nearest_and_ties_to_even(void **state) {
    (void)state;
    for (int code = 0; math_from_fp8(code) < FP8_LARGEST; code++) {
        float middle = (math_from_fp8(code) + math_from_fp8(code + 1)) / 2;
        assert_int_equal(fp8_round(nextafterf(middle, 0)), code);
        assert_int_equal(fp8_round(middle), code + code % 2);
        assert_int_equal(fp8_round(-nextafterf(middle, INFINITY)), 0x80 | (code + 1));
    }
}

enum {
    HOST_ROWS = 7,
    HOST_WIDTH = 264,
    HOST_SCORES = 5
};

struct host_layer {
    float factor;
    int rows_seen;
};

struct host_model {
    struct backend_rig rig;
    struct host_layer layers[2];
    struct activation *in;
    struct activation *scores;
    struct activation *out;
};

static void answer_on_host(void *context, float *out, const float *in, const float *scores, int rows) {
    struct host_layer *layer = context;
    layer->rows_seen += rows;
    for (int i = 0; i < rows * HOST_WIDTH; i++) {
        out[i] = layer->factor * in[i] + scores[i / HOST_WIDTH * HOST_SCORES + i % HOST_SCORES];
    }
}

static void call_host_twice(void *context, struct step *step) {
    struct host_model *model = context;
    for (int i = 0; i < 2; i++) {
        model->rig.ops->add_from_host(step, model->out, model->in, model->scores, answer_on_host,
                                      &model->layers[i]);
    }
}

/* Decode rows, of which the first `outputs` are the activations' rows. */
static void check_host_step(struct host_model *model, int rows, int outputs) {
    struct backend_rig *rig = &model->rig;
    int32_t numbers[HOST_ROWS];
    struct span spans[HOST_ROWS];
    for (int i = 0; i < HOST_ROWS; i++) {
        numbers[i] = i;
        spans[i] = (struct span){i, 1, 0, i};
    }
    struct random_matrix in =
        random_matrix_new(rig, (struct matrix_type){DTYPE_F32}, HOST_ROWS, HOST_WIDTH, 1);
    float *scores = backend_rig_random_values(rig, HOST_ROWS * HOST_SCORES, 1);
    rig->ops->write(rig->backend, model->in, in.values, HOST_ROWS);
    rig->ops->write(rig->backend, model->scores, scores, HOST_ROWS);
    rig->ops->write(rig->backend, model->out, in.values, HOST_ROWS);
    model->layers[0] = (struct host_layer){2};
    model->layers[1] = (struct host_layer){4};
    backend_rig_run(rig, &(struct batch){numbers, rows, spans, rows, numbers, rows, numbers, outputs},
                    call_host_twice, model);
    float *out = backend_rig_read(rig, model->out, HOST_ROWS, HOST_WIDTH);
    for (int i = 0; i < HOST_ROWS * HOST_WIDTH; i++) {
        int row = i / HOST_WIDTH;
        double added = 6.0 * in.values[i] + 2.0 * scores[row * HOST_SCORES + i % HOST_SCORES];
        assert_near(out[i], in.values[i] + (row < outputs ? added : 0), 2e-6);
    }
    assert_int_equal(model->layers[0].rows_seen, outputs);
    assert_int_equal(model->layers[1].rows_seen, outputs);
    random_matrix_free(&in);
    free(scores);
    free(out);
}

static void the_host_answers_the_true_rows_with_and_without_graphs(void **state) {
    (void)state;
    for (int eager = 0; eager < 2; eager++) {
        struct host_model model = {backend_rig_open(eager ? &EAGER : &BF16, 1)};
        struct backend_rig *rig = &model.rig;
        backend_rig_reserve(rig, HOST_ROWS, HOST_ROWS, 1);
        model.in = backend_rig_activation(rig, EXTENT_OUTPUTS, HOST_WIDTH, PRECISION_OPERAND);
        model.scores = backend_rig_activation(rig, EXTENT_OUTPUTS, HOST_SCORES, PRECISION_F32);
        model.out = backend_rig_activation(rig, EXTENT_OUTPUTS, HOST_WIDTH, PRECISION_F32);
        check_host_step(&model, HOST_ROWS, HOST_ROWS);
        check_host_step(&model, 5, 3);
        check_host_step(&model, 2, 0);
        check_host_step(&model, 1, 1);
        backend_rig_close(rig);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_answers_the_true_rows_with_and_without_graphs),
        cmocka_unit_test(fp8_rounds_to_the_nearest_and_ties_to_even),
        cmocka_unit_test(every_epilogue_is_right),
        cmocka_unit_test(experts_are_right),
        cmocka_unit_test(every_method_gives_the_same_bits),
        cmocka_unit_test(quantized_matmuls_are_right_with_both_operand_types),
        cmocka_unit_test(block_matmuls_are_right_with_both_operand_types),
        cmocka_unit_test(results_of_16_bits_are_right_with_biases_and_adapters),
        cmocka_unit_test(fp8_with_a_scale_for_each_row_takes_every_way_out),
        cmocka_unit_test(a_long_reduction_is_right_in_pieces),
        cmocka_unit_test(adapters_are_right_with_and_without_graphs),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
