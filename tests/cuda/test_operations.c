/* Each operation against the plain references that the CPU back end is held to. Runs on a GPU too.
 * An argument is a pattern of the tests to run. */
#include "kernels/cuda/cuda.h"
#include "tests/support/trial.h"

static struct backend *make(const void *settings, struct error *error) {
    return cuda_backend_new(settings, error);
}

static const struct subject BF16 = {make,
                                    &(struct cuda_settings){.operand = DTYPE_BF16, .memory_share = 0.9}};
static const struct subject F16 = {make, &(struct cuda_settings){.operand = DTYPE_F16, .memory_share = 0.9}};
static const struct subject EAGER = {
    make, &(struct cuda_settings){.operand = DTYPE_BF16, .memory_share = 0.9, .eager = true}};

static void products_are_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    assert_int_equal(check_products(&BF16), check_products(&EAGER));
    check_products(&F16);
}

static void row_operations_are_right(void **state) {
    (void)state;
    check_row_operations(&BF16);
    check_row_operations(&F16);
}

static void attention_is_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_attention(&BF16);
}

static void the_sampler_draws_what_sorting_would(void **state) {
    (void)state;
    check_sampler(&BF16);
}

static void steps_overlap_with_and_without_graphs(void **state) {
    (void)state;
    check_step_orders(&BF16);
    check_step_orders(&EAGER);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_overlap_with_and_without_graphs),
        cmocka_unit_test(row_operations_are_right),
        cmocka_unit_test(products_are_right_and_the_same_in_any_batch),
        cmocka_unit_test(the_sampler_draws_what_sorting_would),
        cmocka_unit_test(attention_is_right_and_the_same_in_any_batch),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
