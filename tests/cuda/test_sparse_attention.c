/* Sparse and compressed attention against the references that the CPU back end is held to. Runs on a GPU too.
 * An argument is a pattern of the tests to run. */
#include "tests/cuda/subjects.h"

static void it_is_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_sparse_attention(&BF16);
}

static void it_is_right_at_the_largest_sizes(void **state) {
    (void)state;
    check_large_sparse_attention(&F16);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_right_and_the_same_in_any_batch),
        cmocka_unit_test(it_is_right_at_the_largest_sizes),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
