/* Which methods matmuls take and how many kernels they are, which only the emulator can stage and count. */
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/mlp.h"
#include "tests/support/matmul_case.h"

static int set_up(void **state) {
    *state = memory_copy(&emulated, sizeof emulated);
    return 0;
}

static int tear_down(void **state) {
    const struct emulated_machine *before = *state;
    long leaked = emulated.live_resources - before->live_resources;
    emulated = *before;
    free(*state);
    return leaked == 0 ? 0 : -1;
}

struct outcome {
    long kernels; /* of ours */
    long library_gemms;
    long dependent_launches;
    uint64_t hash;
};

/* Counts one pass of all the operations. */
static struct outcome run_mlp(const struct subject *subject, struct matrix_type type, int rows) {
    struct error error;
    struct mlp mlp = mlp_open(subject, (struct mlp_shape){256, 128, type});
    struct backend *backend = mlp.rig.backend;
    backend->ops->write(backend, mlp.residual, mlp.start, rows);
    assert_true(backend->ops->finish_copies(backend, &error));
    assert_int_equal(emulated.dependent_launches, 0);
    struct emulated_machine before = emulated;
    mlp.end_operation = MLP_OPERATIONS;
    backend_rig_run_rows(&mlp.rig, rows, mlp_pass, &mlp);
    free(backend_rig_read(&mlp.rig, mlp.qkv, rows, MLP_QKV));
    struct outcome outcome = {emulated.launches - before.launches,
                              emulated.library_gemms - before.library_gemms, emulated.dependent_launches,
                              mlp_close(&mlp)};
    emulated.dependent_launches = 0;
    return outcome;
}

static const struct matrix_type PLAIN = {DTYPE_F32};
static const struct matrix_type WEIGHT_ONLY[] = {{DTYPE_I8, INT8_GROUP}, {DTYPE_U4, 64}, {DTYPE_FP8, 64}};

static void at_few_rows_a_matmul_and_its_norm_are_one_kernel(void **state) {
    (void)state;
    for (int rows = 1; rows <= 8; rows *= 2) {
        for (size_t i = 0; i <= COUNT_OF(WEIGHT_ONLY); i++) {
            struct outcome outcome = run_mlp(&EAGER, i == 0 ? PLAIN : WEIGHT_ONLY[i - 1], rows);
            assert_int_equal(outcome.kernels, 3);
            assert_int_equal(outcome.library_gemms, 0);
        }
    }
}

/* The norms and the gate, and nothing for QKV. FP8 needs one more, to scale QKV. */
static void rounding_to_fp8_takes_no_kernel_of_its_own(void **state) {
    (void)state;
    struct outcome plain = run_mlp(&EAGER, PLAIN, MLP_ROWS);
    struct outcome fp8 = run_mlp(&EAGER, (struct matrix_type){DTYPE_FP8, 256}, MLP_ROWS);
    assert_int_equal(plain.kernels, 3);
    assert_int_equal(fp8.kernels, 4);
    assert_int_equal(fp8.library_gemms, 3);
}

/* The emulator's tiles are the faster up to 32 rows. */
static void quantized_matrices_go_to_the_library_where_it_is_faster_and_keeps_the_bits(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(WEIGHT_ONLY); i++) {
        emulated.blas = BLAS_AS_TENSOR_CORES;
        assert_int_equal(run_mlp(&EAGER, WEIGHT_ONLY[i], 16).library_gemms, 0);
        struct outcome dequantized = run_mlp(&EAGER, WEIGHT_ONLY[i], MLP_ROWS);
        emulated.blas = BLAS_BY_ALGORITHM;
        struct outcome tiled = run_mlp(&EAGER, WEIGHT_ONLY[i], MLP_ROWS);
        assert_int_equal(dequantized.library_gemms, 3);
        assert_int_equal(tiled.library_gemms, 0);
        assert_int_equal(dequantized.hash, tiled.hash);
    }
}

static void the_largest_tiles_serve_a_matrix_that_the_library_cannot(void **state) {
    (void)state;
    static const struct matmul_shape SHAPES[] = {
        {131, 392, 136, EPILOGUE_STORE, true, {DTYPE_I8, INT8_GROUP}},
        {100, 200, 72, EPILOGUE_SILU_GATE, false, {DTYPE_U4, 64}},
        {100, 72, 144, EPILOGUE_ADD, false, {DTYPE_FP8, 72}},
    };
    emulated.blas = BLAS_BY_ROW;
    matmul_cases_check(&F16, SHAPES, COUNT_OF(SHAPES));
}

/* The last matmul is QKV's, whose results have 16 bits. Algorithms next to the fastest are nearly as fast.
 */
static void the_fastest_algorithm_that_runs_and_keeps_the_bits_is_taken(void **state) {
    (void)state;
    uint64_t hash = run_mlp(&EAGER, PLAIN, MLP_ROWS).hash;
    emulated.algorithms = 17;
    emulated.fastest_algorithm = 15;
    emulated.loads_slowly = true;
    const int faults[][3] = {{0, 0, 15}, {16, 0, 14}, {0, 16, 14}, {15, 16, 13}, {1, 2, 15}, {2, 1, 15}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        emulated.failing_algorithm = faults[i][0];
        emulated.dissenting_algorithm = faults[i][1];
        assert_int_equal(run_mlp(&EAGER, PLAIN, MLP_ROWS).hash, hash);
        assert_int_equal(emulated.latest_algorithm, faults[i][2]);
    }
}

/* Rounding to 16 bits hides another order in nearly all of so few results. */
static void another_order_is_noticed_in_short_sums(void **state) {
    (void)state;
    emulated.dissenting_algorithm = 1;
    for (int inputs = 72; inputs < 300; inputs += 56) {
        for (int i = 0; i < 2; i++) {
            struct mlp mlp = mlp_open(i ? &EAGER : &EAGER_F16, (struct mlp_shape){inputs, 8, PLAIN});
            mlp_run(&mlp, MLP_ROWS, 0, MLP_OPERATIONS);
            free(backend_rig_read(&mlp.rig, mlp.qkv, 1, MLP_QKV));
            assert_int_equal(emulated.latest_algorithm, 1);
            mlp_close(&mlp);
        }
    }
}

/* The last matrix of a shape is the one that is timed. */
static void a_layer_of_zeros_hides_no_other_order(void **state) {
    (void)state;
    emulated.dissenting_algorithm = 1;
    struct mlp mlp = mlp_load(&EAGER, (struct mlp_shape){256, 128, PLAIN});
    float *zeros = memory_new(256 * 128, sizeof *zeros);
    backend_rig_weight(&mlp.rig, WEIGHT_MATRIX, &(struct tensor){zeros, DTYPE_F32, 256, 128, 128}, 1);
    mlp_prepare(&mlp);
    mlp_run(&mlp, MLP_ROWS, 0, 3);
    free(backend_rig_read(&mlp.rig, mlp.residual, 1, 256));
    assert_int_equal(emulated.latest_algorithm, 1);
    free(zeros);
    mlp_close(&mlp);
}

static void launches_are_dependent_only_when_asked_in_a_pass_and_on_hopper(void **state) {
    (void)state;
    const struct subject asking = {make_cuda,
                                   &(struct cuda_settings){0, DTYPE_BF16, TEST_MEMORY_SHARE, .eager = true,
                                                           .dependent_launch = true, .quiet = true}};
    assert_int_equal(run_mlp(&EAGER, PLAIN, 1).dependent_launches, 0);
    for (emulated.capability = 8; emulated.capability <= 10; emulated.capability++) {
        struct outcome outcome = run_mlp(&asking, PLAIN, 1);
        assert_int_equal(outcome.dependent_launches, emulated.capability == 9 ? outcome.kernels : 0);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(at_few_rows_a_matmul_and_its_norm_are_one_kernel),
        TEST(rounding_to_fp8_takes_no_kernel_of_its_own),
        TEST(quantized_matrices_go_to_the_library_where_it_is_faster_and_keeps_the_bits),
        TEST(the_largest_tiles_serve_a_matrix_that_the_library_cannot),
        TEST(the_fastest_algorithm_that_runs_and_keeps_the_bits_is_taken),
        TEST(another_order_is_noticed_in_short_sums),
        TEST(a_layer_of_zeros_hides_no_other_order),
        TEST(launches_are_dependent_only_when_asked_in_a_pass_and_on_hopper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
