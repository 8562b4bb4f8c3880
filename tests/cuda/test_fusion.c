/* That fusing kernels changes no bit: an MLP in one pass, against each of its operations in a pass of its
 * own. Runs on a GPU too. An argument is a pattern of the tests to run. */
#include "tests/cuda/mlp.h"

static float *read_all(struct mlp *mlp, int rows) {
    struct activation *all[] = {mlp->residual, mlp->normed, mlp->activated, mlp->qkv};
    const int widths[] = {mlp->shape.hidden, mlp->shape.hidden, mlp->shape.intermediate, MLP_QKV};
    float *values = memory_new(rows * mlp_total_width(mlp), sizeof *values);
    float *to = values;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        mlp->rig.ops->read(mlp->rig.backend, to, all[i], rows);
        to += rows * widths[i];
    }
    return values;
}

static void check_shape(const struct subject *subject, struct mlp_shape shape) {
    static const int ROWS[] = {1, 2, 3, 8, 9, MLP_ROWS};
    struct mlp mlp = mlp_open(subject, shape);
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        size_t count = ROWS[i] * mlp_total_width(&mlp);
        mlp_run(&mlp, ROWS[i], 0, MLP_OPERATIONS);
        float *fused = read_all(&mlp, ROWS[i]);
        for (int operation = 0; operation < MLP_OPERATIONS; operation++) {
            mlp_run(&mlp, ROWS[i], operation, operation + 1);
        }
        float *apart = read_all(&mlp, ROWS[i]);
        assert_memory_equal(fused, apart, count * sizeof *fused);
        for (size_t j = 0; j < count; j++) {
            assert_true(isfinite(fused[j]));
        }
        free(fused);
        free(apart);
    }
    mlp_close(&mlp);
}

/* The widest has a norm of several rounds, and a matrix of more tiles than the emulator has blocks. */
static void a_norm_at_the_start_of_a_matmul(void **state) {
    (void)state;
    check_shape(&EAGER, (struct mlp_shape){1096, 120, {DTYPE_F32}});
    check_shape(&EAGER_F16, (struct mlp_shape){72, 40, {DTYPE_F32}, .has_biases = true});
}

static void a_norm_at_the_start_of_a_quantized_matmul(void **state) {
    (void)state;
    check_shape(&EAGER, (struct mlp_shape){328, 136, {DTYPE_I8, INT8_GROUP}});
    check_shape(&EAGER_F16, (struct mlp_shape){320, 232, {DTYPE_U4, 64}});
    check_shape(&EAGER, (struct mlp_shape){96, 64, {DTYPE_U4, 32, true}, .has_biases = true});
    check_shape(&EAGER, (struct mlp_shape){96, 64, {DTYPE_FP8, 32}});
}

static void rows_too_wide_for_a_block_to_norm(void **state) {
    (void)state;
    check_shape(&EAGER, (struct mlp_shape){12296, 8, {DTYPE_F32}});
}

static void rounding_to_fp8_in_the_norm_and_the_gate(void **state) {
    (void)state;
    check_shape(&EAGER, (struct mlp_shape){1096, 1064, {DTYPE_FP8, 2048}});
    check_shape(&EAGER_F16, (struct mlp_shape){72, 40, {DTYPE_FP8, 96}, .has_biases = true});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_norm_at_the_start_of_a_matmul),
        cmocka_unit_test(a_norm_at_the_start_of_a_quantized_matmul),
        cmocka_unit_test(rows_too_wide_for_a_block_to_norm),
        cmocka_unit_test(rounding_to_fp8_in_the_norm_and_the_gate),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
